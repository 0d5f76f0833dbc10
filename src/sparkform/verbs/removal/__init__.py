"""What `prune` and `destroy` take away."""
