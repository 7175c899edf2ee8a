"""Runs the pool under the engine."""
