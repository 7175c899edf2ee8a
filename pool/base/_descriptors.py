"""A read-only property that does not reserve its name."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Generic, TypeVar, overload

T = TypeVar("T")


class shadowable_property(Generic[T]):
    """A non-data descriptor: an instance attribute of the same name takes precedence.

    Programs written for the standard pool store their own `max_workers`, `queue` or `args` on pools
    and futures. The library reads only private fields, so such an attribute changes nothing.
    """

    def __init__(self, getter: Callable[[Any], T]) -> None:
        self.fget = getter
        self.__doc__ = getter.__doc__

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> shadowable_property[T]: ...
    @overload
    def __get__(self, instance: object, owner: type | None = None) -> T: ...
    def __get__(self, instance: object, owner: type | None = None) -> object:
        return self if instance is None else self.fget(instance)
