"""One folder for each thing that sparkform manages. See docs/project/architecture.md."""
