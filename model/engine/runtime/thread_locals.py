"""Gives each logical thread its own attributes of a `threading.local`, as CPython does for real threads."""

from __future__ import annotations

import gc
from typing import Any

Owner = int | None  # a thread's index, or None for the code outside every logical thread


class ThreadLocals:
    """Swaps the attributes of each registered `threading.local` at every switch."""

    def __init__(self) -> None:
        # By id: the local, its `__dict__`, the other owners' attributes, and whether it has an `__init__`.
        self._registered: dict[int, tuple[object, dict[str, Any], dict[Owner, dict[str, Any]], bool]] = {}
        self._owner: Owner = None

    def __contains__(self, local: object) -> bool:
        return id(local) in self._registered

    def register(self, local: object) -> bool:
        """Start to manage `local`. Returns whether the current owner must call `initialize_local`.

        Its existing attributes go to thread 0, which represents the real thread.
        """
        attributes, has_init = local.__dict__, _has_init(local)
        is_initializing = has_init and not attributes  # by the current owner, from inside its `__init__`
        saved: dict[Owner, dict[str, Any]] = {None: attributes.copy()}
        if not is_initializing:
            saved[0] = attributes.copy()
        saved.pop(self._owner, None)
        self._registered[id(local)] = local, attributes, saved, has_init
        if self._owner == 0:
            return False
        attributes.clear()
        return has_init and not is_initializing

    def activate(self, owner: Owner) -> tuple[object, ...]:
        """Install the attributes of `owner`. Returns the locals for which it must call `initialize_local`."""
        uninitialized: tuple[object, ...] = ()
        for local, attributes, saved, has_init in self._registered.values():
            if attributes or has_init:
                saved[self._owner] = attributes.copy()
                attributes.clear()
            if owner in saved:
                attributes.update(saved.pop(owner))
            elif has_init:
                uninitialized += (local,)
        self._owner = owner
        return uninitialized


def _has_init(local: object) -> bool:
    return hasattr(type(local).__init__, "__code__")


def initialize_local(local: object) -> None:
    """Call `__init__` again for a new thread, with the arguments that CPython keeps for that."""
    referents = gc.get_referents(local)
    index = next(index for index, item in enumerate(referents) if type(item) is tuple)
    keywords = referents[index + 1] if type(referents[index + 1]) is dict else {}
    type(local).__init__(
        local, *referents[index], **{key: keywords[key] for key in keywords if type(key) is str}
    )
