"""Containers that make a search of a million states affordable. They are independent of the pool."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Generic, TypeVar

K = TypeVar("K")
T = TypeVar("T")


class Interner(Generic[T]):
    """Assigns each distinct value a small integer id, which is cheaper to hash and to store."""

    def __init__(self) -> None:
        self.values: list[T] = []
        self._ids: dict[T, int] = {}

    def intern(self, value: T) -> int:
        """Return the index of `value` in `values`, appending it if it is new."""
        value_id = self._ids.setdefault(value, len(self.values))
        if value_id == len(self.values):
            self.values.append(value)
        return value_id


class Memo(dict[K, T]):
    """A function's results, by its argument. Unlike with `functools.cache`, a hit builds no key."""

    __slots__ = ("_compute",)

    def __init__(self, compute: Callable[[K], T]) -> None:
        self._compute = compute

    def __missing__(self, key: K) -> T:
        value = self[key] = self._compute(key)
        return value


def memoize_2d(compute: Callable[[int, int], T]) -> Memo[int, Memo[int, T]]:
    """Return a table in which `table[a][b]` is `compute(a, b)`, so that a row is looked up only once."""
    return Memo(lambda row: Memo(partial(compute, row)))


def find_cycle(edges: Sequence[int], offsets: Sequence[int]) -> list[int]:
    """Return the nodes of a cycle, or []. Node `n` has the successors `edges[offsets[n] : offsets[n + 1]]`.

    `graphlib` would allocate several objects for each node.
    """
    unvisited, on_path, finished = range(3)
    marks = bytearray(len(offsets) - 1)
    for root in range(len(marks)):
        path, stack = [-1], [iter([root])]
        while stack:
            for node in stack[-1]:
                if marks[node] == on_path:
                    return [*path[path.index(node) :], node]
                if marks[node] == unvisited:
                    marks[node] = on_path
                    path.append(node)
                    stack.append(iter(edges[offsets[node] : offsets[node + 1]]))
                    break
            else:
                stack.pop()
                if (node := path.pop()) >= 0:
                    marks[node] = finished
    return []
