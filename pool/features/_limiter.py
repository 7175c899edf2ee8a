"""`Limiter`: the limits that `with_options` applies. `_permit_queue` enforces them."""

from __future__ import annotations

import weakref
from math import inf

from ..base import _validation


class Limiter:
    """Limits how many tasks run at once and how often they start. Pass it to `with_options`.

    Views of one pool may share a limiter. With a `key`, the limits apply to each key separately.

    Args:
        max_concurrency: The most tasks that may run at once, or None.
        rate: The most starts per second, or None.
        burst: How many starts may happen together after an idle period.

    Raises:
        ValueError: A limit is not positive, or neither `max_concurrency` nor `rate` is given.
    """

    __slots__ = ("_burst", "_max_concurrency", "_pool", "_rate")

    def __init__(
        self, *, max_concurrency: int | None = None, rate: float | None = None, burst: int = 1
    ) -> None:
        if max_concurrency is not None:
            max_concurrency = _validation.validate_int("max_concurrency", max_concurrency, 1)
        if rate is not None and not 0 < _validation.validate_number("rate", rate) < inf:
            raise ValueError(
                f"rate must be a finite number of starts per second greater than 0, not {rate!r}"
            )
        self._burst = _validation.validate_int("burst", burst, 1)
        if rate is None and max_concurrency is None:
            raise ValueError("a Limiter needs max_concurrency or rate, but both are None")
        if rate is None and burst != 1:
            raise ValueError(f"burst={burst!r} needs a rate, but rate is None")
        self._max_concurrency = max_concurrency
        self._rate = None if rate is None else float(rate)
        self._pool: dict[int, weakref.ref[object]] = {}  # write-once

    @property
    def max_concurrency(self) -> int | None:
        """The most tasks that may run at once, or None."""
        return self._max_concurrency

    @property
    def rate(self) -> float | None:
        """The most starts per second, or None."""
        return self._rate

    @property
    def burst(self) -> int:
        """How many starts may happen together after an idle period."""
        return self._burst

    def _bind(self, pool: object) -> None:
        if (self._pool.get(0) or self._pool.setdefault(0, weakref.ref(pool)))() is not pool:
            raise ValueError(
                f"a limiter must serve one pool, but {self!r} is used by another; create a new one"
            )

    def __repr__(self) -> str:
        return f"Limiter(max_concurrency={self._max_concurrency}, rate={self._rate}, burst={self._burst})"
