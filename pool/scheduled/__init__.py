"""The scheduled executor and its futures."""
