"""Served models and their workers, as units."""
