"""The pool's algorithm. Nothing here is public, and `docs/design.md` gives the reading order.

No lock guards admission or the worker loop. Each party writes its change and then reads the state that
the others write, so of any two that race, at least one sees both changes.

A name in parentheses in a comment is the property in `verified_pool.specs` that the step protects.
"""
