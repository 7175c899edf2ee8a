"""The exit statuses. This module is imported without the `verify` extra, so it imports nothing."""

HOLDS, VIOLATED, BAD_USAGE, INCONCLUSIVE = range(4)
