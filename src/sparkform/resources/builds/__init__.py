"""Builds of llama.cpp."""
