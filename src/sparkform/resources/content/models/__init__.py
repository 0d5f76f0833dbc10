"""Models, and the other files that services read."""
