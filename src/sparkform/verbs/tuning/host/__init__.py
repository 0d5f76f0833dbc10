"""The race between settings, which runs on the host."""
