"""The host's own settings, which an owner opts in to."""
