"""Fetch files, and hand them to peers."""
