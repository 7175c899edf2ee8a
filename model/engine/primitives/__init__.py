"""Scheduled replacements for locks, threads and clocks."""
