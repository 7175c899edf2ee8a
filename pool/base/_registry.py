"""Weak registries of this process's pools and queues, for the exit and fork handlers."""

from __future__ import annotations

import weakref
from typing import Any

Registry = set[weakref.ref[Any]]

cores: Registry = set()
queues: Registry = set()
is_exiting = False  # set when the exit handler shuts the pools down


def track(registry: Registry, member: object) -> None:
    # Not a WeakSet, whose Python code another thread or a KeyboardInterrupt can interrupt.
    registry.add(weakref.ref(member, registry.discard))


def list_members(registry: Registry) -> list[Any]:
    return [member for reference in registry.copy() if (member := reference()) is not None]
