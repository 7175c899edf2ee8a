"""Linearizability checking, for users' classes (`api`) and for the pool's queues and futures (`scenario`).

Both use `checker`, which follows the two phases of Line-Up: it records every sequential execution of a small
program on a model, then requires each concurrent history of the program to match one of them.
"""
