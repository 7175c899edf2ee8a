"""Platform primitives, parking, errors and argument validation. Nothing here imports the rest of the pool."""
