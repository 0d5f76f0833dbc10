"""What runs a job on its host, with no controller."""
