"""Containers that serve no model, as units."""
