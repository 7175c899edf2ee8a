"""Ctrl-C at each point of an `imap` consumer's wait for capacity."""

from __future__ import annotations

from contextlib import suppress

import verified_pool as vp

from .. import engine
from ..engine import Bounds
from ..harness.scenario_types import Script


def _interrupt_capacity_wait(pool_class: type[vp.ThreadPoolExecutor]) -> None:
    """A consumer that gets Ctrl-C passes its wake-up on to the next submitter that waits for capacity."""
    pool = pool_class(1, queue=vp.SynchronousQueue(), rejection_policy=vp.BlockPolicy())
    stream = pool.imap(engine.sleep, [1, 1, 0], buffersize=4)

    def submit_later() -> None:
        engine.sleep(0.5)  # after the consumer has begun to wait, and before the second item ends
        pool.submit(int)

    next(stream)
    submitter = engine.spawn("submitter", submit_later)
    with suppress(engine.InjectedInterrupt), engine.interruptible(engine.raise_interrupt):
        next(stream)
    engine.join(submitter)
    stream.close()
    pool.shutdown()


SCENARIOS = [
    Script(
        "imap/wait-for-capacity+ctrl-c", _interrupt_capacity_wait, "waiters_wake", bounds=Bounds(0, signals=1)
    )
]
