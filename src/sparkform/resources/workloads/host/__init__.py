"""What the kinds of workload share on a host."""
