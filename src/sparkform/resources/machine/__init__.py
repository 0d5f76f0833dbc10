"""The host itself: what it is, whose it is, and its links, settings, packages and Docker."""
