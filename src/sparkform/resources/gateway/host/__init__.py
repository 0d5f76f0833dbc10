"""Start, try, keep and restore units on a host."""
