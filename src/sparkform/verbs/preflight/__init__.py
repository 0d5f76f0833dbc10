"""Refuse a host, before anything on it changes, for what only its facts show."""
