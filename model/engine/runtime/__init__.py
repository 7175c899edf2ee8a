"""Executions and their scheduler."""
