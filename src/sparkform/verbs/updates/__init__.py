"""Updates of DGX OS and of firmware."""
