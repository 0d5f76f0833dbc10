"""One folder for each thing that sparkform manages. docs/architecture.md explains their files."""
