"""The rows of the benchmark, one module for each part of the library."""
