"""An immutable set of workers, for the control state. Adding or removing one copies only a small part."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain
from typing import Any

_WORKERS_PER_CHUNK = 64


class WorkerSet:
    """Workers in order of creation, in chunks of consecutive `Worker.number`."""

    __slots__ = ("_chunks",)

    def __init__(self, chunks: dict[int, tuple[Any, ...]]) -> None:
        self._chunks = chunks  # never modified, and no chunk is empty

    def __iter__(self) -> Iterator[Any]:
        return chain.from_iterable(self._chunks.values())

    def with_worker(self, worker: Any) -> WorkerSet:
        key = worker.number // _WORKERS_PER_CHUNK
        return WorkerSet({**self._chunks, key: (*self._chunks.get(key, ()), worker)})

    def without_worker(self, worker: Any) -> WorkerSet | None:
        """Return None if `worker` is not a member."""
        key = worker.number // _WORKERS_PER_CHUNK
        if worker not in (chunk := self._chunks.get(key, ())):
            return None
        index = chunk.index(worker)
        chunks = {**self._chunks, key: chunk[:index] + chunk[index + 1 :]}
        if len(chunk) == 1:
            del chunks[key]
        return WorkerSet(chunks)


NO_WORKERS = WorkerSet({})
