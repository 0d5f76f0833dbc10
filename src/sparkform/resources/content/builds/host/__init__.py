"""Make builds, and keep them whole."""
