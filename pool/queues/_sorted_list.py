"""A stable sorted list that a signal handler or finalizer may interrupt or re-enter. Callers hold a lock.

It is used instead of a heap because only `add` compares keys, before it changes anything. A comparison
that raises therefore reaches the caller that supplied the key, and cannot affect a removal.

Each change is prepared first, and committed only if `version` shows no nested change. CPython runs handlers
and finalizers only at calls, jumps and allocations, so no commit contains one before its last statement.

A shared chunk is copied with `list(chunk)`. A slice or `chunk.copy()` reads the length and then allocates,
so before Python 3.12 a finalizer that shortens the chunk during that allocation can crash Python.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable
from itertools import chain, compress, count, islice
from typing import Any

from ..base._platform import raised_by_handler

_MAX_CHUNK_SIZE = 256
_HALF_CHUNK_SIZE = _MAX_CHUNK_SIZE // 2
_Layout = tuple[list[Any], list[list[Any]]]


class SortedList:
    """Values in ascending order of `get_key(value)`, and in order of insertion among equal keys.

    If `get_key` is None, each value is its own key. No value may be None.
    """

    __slots__ = ("get_key", "layout", "size", "version")

    def __init__(self, get_key: Callable[[Any], Any] | None) -> None:
        self.get_key = get_key
        # (bounds, chunks). `bounds[i]` is the lowest key that belongs in `chunks[i + 1]`.
        self.layout: _Layout = ([], [[]])
        self.size = 0
        self.version = 0

    def add(self, key: Any, value: Any, max_size: int | None) -> bool:
        """Insert `value` and return True, or return False if the list already has `max_size` values."""
        while True:
            version = self.version
            if max_size is not None and self.size >= max_size:
                return False
            bounds, chunks = self.layout
            get_key, chunk = self.get_key, chunks[-1]
            try:
                if get_key is None:
                    chunk = chunks[chunk_index := bisect_right(bounds, key) if bounds else 0]
                    index = bisect_right(chunk, key)
                elif chunk and not key < get_key(chunk[-1]):  # usual for timers and for equal priorities
                    chunk_index, index = len(bounds), len(chunk)
                else:
                    chunk = chunks[chunk_index := bisect_right(bounds, key)]
                    index = bisect_right(chunk, key, key=get_key)
            except IndexError as error:
                if raised_by_handler(error) or version == self.version:
                    raise
                continue  # a nested call shortened the chunk during a comparison
            if version == self.version:
                self.version = version + 1
                self.size += 1
                chunk.insert(index, value)
                if len(chunk) > _MAX_CHUNK_SIZE:
                    self._split_chunk(chunk_index, list(chunk), version + 1)
                return True

    def get_first(self) -> Any:
        """Return the first value, or None."""
        while True:
            version = self.version
            bounds, chunks = self.layout
            if chunk := chunks[0]:
                return chunk[0]
            if not bounds:
                return None
            self._commit_layout((bounds[1:], chunks[1:]), self.size, version)

    def pop_first(self) -> Any:
        """Remove and return the first value, or return None."""
        while True:
            if chunk := self.layout[1][0]:
                self.version += 1
                self.size -= 1
                return chunk.pop(0)
            if self.get_first() is None:
                return None

    def remove_first(self, value: Any) -> bool:
        """Remove `value` and return True if it is still the first."""
        chunk = self.layout[1][0]
        if chunk and chunk[0] is value:
            self.version += 1
            self.size -= 1
            del chunk[0]
            return True
        return False

    def remove_where(self, predicate: Callable[[Any], object], max_count: int | None = None) -> bool:
        """Remove the values that satisfy `predicate`, or the first `max_count`. Returns whether any did."""
        while True:
            version = self.version
            values = self.list_values()
            is_kept = [True] * len(values)
            for index in islice(compress(count(), map(predicate, values)), max_count):
                is_kept[index] = False
            kept = list(compress(values, is_kept))
            chunks = [kept[i : i + _HALF_CHUNK_SIZE] for i in range(0, len(kept), _HALF_CHUNK_SIZE)] or [[]]
            bounds = [self._get_key_of(chunk[0]) for chunk in chunks[1:]]
            if self._commit_layout((bounds, chunks), len(kept), version):
                return len(kept) < len(values)

    def list_values(self) -> list[Any]:
        """Return the values in order."""
        while (values := self.try_list_values()) is None:
            pass
        return values

    def try_list_values(self) -> list[Any] | None:
        """Return the values in order, or None if the list changed meanwhile. Needs no lock."""
        version = self.version
        values = list(chain.from_iterable(map(list, self.layout[1])))
        return values if version == self.version else None

    def _get_key_of(self, value: Any) -> Any:
        return value if self.get_key is None else self.get_key(value)

    def _split_chunk(self, chunk_index: int, chunk: list[Any], version: int) -> None:
        """Split a copy of an oversized chunk. If a nested call gets in first, the next insert repeats it."""
        bounds, chunks = map(list.copy, self.layout)
        if version == self.version:
            first_moved = chunk[_HALF_CHUNK_SIZE]
            chunks[chunk_index : chunk_index + 1] = chunk[:_HALF_CHUNK_SIZE], chunk[_HALF_CHUNK_SIZE:]
            bounds.insert(chunk_index, self._get_key_of(first_moved))
            self._commit_layout((bounds, chunks), self.size, version)

    def _commit_layout(self, layout: _Layout, size: int, version: int) -> bool:
        if version == self.version:
            self.version = version + 1
            self.size = size
            self.layout = layout
            return True
        return False
