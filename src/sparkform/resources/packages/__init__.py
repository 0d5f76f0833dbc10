"""apt packages."""
