"""The programs that a service's unit runs around its engine."""
