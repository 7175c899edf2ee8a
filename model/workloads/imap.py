"""A workload for `imap`."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Any

import verified_pool as vp
from verified_pool.specs import EventType, trace_properties

from .. import engine
from ..harness.execution_context import InjectedError
from .base import SHUTDOWNS, Workload, WorkloadContext, create_queue, run_concurrently


@dataclass(frozen=True)
class ImapWorkload(Workload):
    """Each item is "quick", "slow", "fails", or arrives "late" from the input."""

    feature = "imap"
    liveness_property = trace_properties.imap_yields_every_result

    items: tuple[str, ...]
    workers: int = 2
    buffersize: int = 2
    capacity: int | None = None
    ordered: bool = True
    blocking_input: bool = False
    input_fails: bool = False  # after the last item
    closes_after: int | None = None  # a number of results
    concurrent_call: str | None = None  # "submit", or one of `SHUTDOWNS`
    concurrent_call_delay: int = 0

    def execute(self, context: WorkloadContext) -> None:
        queue = create_queue(self.capacity)
        pool = context.create_pool(
            vp.ThreadPoolExecutor, self.workers, queue=queue, rejection_policy=vp.BlockPolicy()
        )
        readers: list[Any] = []
        stream = pool.imap(
            partial(self._run_item, context),
            self._generate_inputs(context, readers),
            ordered=self.ordered,
            buffersize=self.buffersize,
            blocking_input=self.blocking_input,
        )
        other_callers = [partial(self._make_concurrent_call, pool, context)] * bool(self.concurrent_call)
        run_concurrently(partial(self._consume_results, stream, context), *other_callers)
        pool.shutdown(wait=False)
        pool.await_termination()
        if self.blocking_input:
            engine.wait_for_quiescence()
            engine.join(*readers)  # the reader thread outlives the pool, and may still report an error

    def _generate_inputs(self, context: WorkloadContext, readers: list[Any]) -> Iterator[int]:
        readers.append(engine.get_current_thread())
        for item, kind in enumerate(self.items):
            if kind == "late":
                engine.sleep(3)
            context.record(EventType.READ, item)
            yield item
        if self.input_fails:
            raise context.create_error(len(self.items))

    def _run_item(self, context: WorkloadContext, item: int) -> int:
        context.record(EventType.START, item)
        if is_slow := self.items[item] == "slow":
            engine.sleep(2)
        context.record(EventType.END, item, is_slow)
        if self.items[item] == "fails":
            raise context.create_error(item)
        return item

    def _consume_results(self, stream: Generator[int, None, None], context: WorkloadContext) -> None:
        last_event = EventType.EXHAUST
        try:
            with closing(stream):
                for result_count, item in enumerate(stream, 1):
                    context.record(EventType.YIELD, item)
                    if result_count == self.closes_after:
                        last_event = EventType.CLOSE
                        break
            context.record(last_event)
        except InjectedError as error:
            context.record(EventType.CATCH, *error.args)
        except vp.RejectedExecutionError as error:
            context.record(EventType.REJECT, 0, error.reason)

    def _make_concurrent_call(self, pool: vp.ThreadPoolExecutor, context: WorkloadContext) -> None:
        if self.concurrent_call_delay:
            engine.sleep(self.concurrent_call_delay)
        if self.concurrent_call in SHUTDOWNS:
            context.shut_down(pool, self.concurrent_call)
        else:
            context.submit_other_task(pool)
