"""Explicit-state model checking of the rules in `machine`, for given calls and sizes. No real pool runs."""
