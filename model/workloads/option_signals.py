"""A workload for a signal handler that raises inside a call on a task with a key."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from functools import partial

import verified_pool as vp
from verified_pool.specs import EventType, worker_properties

from .. import engine
from .base import Workload, WorkloadContext, create_queue
from .handshakes.runner import Runner
from .signal_handlers import HandlerError, raise_handler_error

CALLS = ("submit", "cancel")


def _call_interruptibly(function: Callable[[], object], has_signals: bool) -> None:
    with suppress(HandlerError, vp.RejectedExecutionError):
        with engine.interruptible(raise_handler_error) if has_signals else nullcontext():
            function()


@dataclass(frozen=True)
class OptionSignalWorkload(Workload):
    """`call` is "submit", to a full pool, or "cancel", of the queued holder of a key that has a successor.

    Afterwards another task of the key must run, and the view's shutdown must return.
    """

    feature = "handshake"
    liveness_property = worker_properties.edge_case_has_documented_result
    needs_strict_timing = True

    call: str

    def execute(self, context: WorkloadContext) -> None:
        runner = Runner(context)
        with engine.atomic():
            pool = runner.create_pool(1, queue=create_queue(0 if self.call == "submit" else None))
            view, blocker = pool.with_options(key=0), runner.submit_blocker(pool)
            function = partial(view.submit, int)
            if self.call == "cancel":
                holder, _ = view.submit(int), view.submit(int)
                function = partial(holder.cancel)
            runner.race(partial(_call_interruptibly, function, context.has_signals))
            runner.call(blocker.open)
            calls = [runner.start(lambda: view.submit(int).result()), runner.start(view.shutdown)]
            context.record(EventType.PROBE, 0, ([call.result for call in calls], [0, None]))
            context.check_trace()
            runner.stop_pools()
