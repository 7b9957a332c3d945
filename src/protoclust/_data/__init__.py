"""What callers pass as rows: input checks, tables, categories, vectors and rows in blocks."""
