"""`status --watch`: what each host and workload is doing, from moment to moment."""
