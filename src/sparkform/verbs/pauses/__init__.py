"""Restart, pause and resume what a host has on record, whatever the fleet's files now say."""
