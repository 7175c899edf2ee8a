"""Queries of the wait-for graph: which task waits for which result or key.

`prove` registers an arbitrary answer for each `singledispatch` function, so its proofs hold for any graph.
"""

from __future__ import annotations

from functools import singledispatch

from verified_pool.specs import Answer, PoolState


def _find_key_holder(s: PoolState, task: int) -> int:
    """Return the earliest task with the key of `task` that has not ended, or `task` if none precedes it."""
    predecessors = s.key_order[: s.key_order.index(task)]
    return next((t for t in predecessors if s.keys[t] == s.keys[task] and not s.status[t].has_ended), task)


@singledispatch
def is_releasable(s: PoolState, task: int) -> bool:
    """Return whether every earlier task with the key of `task` has ended."""
    return _find_key_holder(s, task) == task


@singledispatch
def has_dependency(s: PoolState, task: int) -> bool:
    """Return whether `task` waits for another task, whose future must already exist."""
    return task < len(s.dependencies) and s.answers[s.dependencies[task]] is Answer.RETURNED


@singledispatch
def has_dependency_ended(s: PoolState, task: int) -> bool:
    """Return whether the task that `task` waits for has ended."""
    return s.status[s.dependencies[task]].has_ended


@singledispatch
def find_awaited_task(s: PoolState, task: int) -> int:
    """Return the dependency of `task` or, if that is held back, the holder of its key."""
    dependency = s.dependencies[task]
    return _find_key_holder(s, dependency) if dependency in s.held_back else dependency


@singledispatch
def is_in_wait_cycle(s: PoolState, task: int) -> bool:
    """Return whether the wait-for edges lead from the waiting `task` back to it."""
    current = task
    for _ in s.status:
        nested = s.nested_tasks[current]
        if nested is not None and not s.status[nested].has_ended:
            current = nested  # it is above `current` on the worker's stack
        elif has_dependency_ended(s, current):
            return False
        else:
            current = find_awaited_task(s, current)
        if current == task or current not in s.waiting:
            break
    return current == task
