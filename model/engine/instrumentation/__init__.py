"""Rewrites source so that each shared access is a scheduling point."""
