"""Read, set and undo each setting."""
