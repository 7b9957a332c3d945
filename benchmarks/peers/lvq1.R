# Arguments: tables of the rows and of the start, each with its classes last; the rate; the passes.
# For each line read, trains and prints the prototypes on one line, row by row.
library(class)
arguments <- commandArgs(trailingOnly = TRUE)
read_labelled <- function(path) {
  table <- as.matrix(read.table(path))
  list(x = table[, -ncol(table)], cl = factor(table[, ncol(table)]))
}
rows <- read_labelled(arguments[1])
start <- read_labelled(arguments[2])
steps <- nrow(rows$x) * as.integer(arguments[4])
input <- file("stdin", "r")
cat("ready\n")
while (length(seed <- readLines(input, 1))) {
  set.seed(as.integer(seed))
  trained <- lvq1(rows$x, rows$cl, start, niter = steps, alpha = as.numeric(arguments[3]))
  cat(t(trained$x), "\n")
}
