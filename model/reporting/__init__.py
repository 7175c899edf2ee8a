"""Traces and replay tokens, as plain data."""
