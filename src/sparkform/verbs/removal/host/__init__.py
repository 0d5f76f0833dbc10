"""Delete what sparkform made, and nothing else."""
