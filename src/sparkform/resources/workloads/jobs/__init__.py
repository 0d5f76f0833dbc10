"""Containers that run to their end, in memory that they borrow from the other workloads."""
