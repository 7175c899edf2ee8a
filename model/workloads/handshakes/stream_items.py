"""What an `imap` passes to its items and hooks, what it yields for them, and when it releases them."""

from __future__ import annotations

import gc
from contextvars import Context, ContextVar
from functools import partial
from typing import Any

import verified_pool as vp

from ...harness.execution_context import InjectedExit
from ..custom_queue import StackQueue
from ..edge_cases import raise_exception
from .runner import Payload, Runner, expect_result
from .streams import EXECUTORS, select_executor

_VARIABLE: ContextVar[object] = ContextVar("variable", default=None)


@expect_result([9, 8], preemptions=0, variants=EXECUTORS)
def _yield_unordered_results_of_two_inputs(runner: Runner, variant: str) -> object:
    def compute_power(base: int, exponent: int) -> object:
        vp.sleep(exponent)
        return base**exponent

    executor = select_executor(runner.create_pool(2), variant)
    return list(executor.imap(compute_power, [2, 3], [3, 2], ordered=False))


@expect_result(
    [([ValueError], vp.TaskInterruptedError), ([ValueError], InjectedExit)], preemptions=0, variants=EXECUTORS
)
def _return_only_ordinary_exceptions(runner: Runner, variant: str) -> object:

    def consume_stream(error_type: type[BaseException]) -> object:
        stream = executor.imap(
            raise_exception, [ValueError, error_type], buffersize=1, return_exceptions=True
        )
        yielded_types: list[type] = []
        try:
            yielded_types.extend(map(type, stream))
        except error_type:
            return yielded_types, error_type
        return yielded_types, None

    executor = select_executor(runner.create_pool(1), variant)
    return [consume_stream(vp.TaskInterruptedError), consume_stream(InjectedExit)]


@expect_result([None, None], preemptions=0)
def _isolate_contexts_of_items_in_one_task(runner: Runner) -> object:
    pool = runner.create_pool(1, queue=vp.SynchronousQueue(), propagate_context=True)
    return list(pool.imap(lambda item: (_VARIABLE.get(), _VARIABLE.set(item))[0], range(2)))


@expect_result({"pool": ([0, 2], (None, ()), 0), "view": ([2, 2], (None, ()), 0)}, preemptions=0)
def _release_call_of_finished_item(runner: Runner) -> object:
    """The result has the argument count in each hook, and then the task's call and what the task retains."""

    def inspect_task(variant: str) -> object:
        tasks, argument_counts = [], []

        class HookedPool(vp.ThreadPoolExecutor):
            def before_execute(self, _: object, task: vp.Future[Any]) -> None:
                tasks.append(task)
                argument_counts.append(len(task.args))

            def after_execute(self, task: vp.Future[Any], _: object) -> None:
                argument_counts.append(len(task.args))

        executor = select_executor(runner.create_pool(1, base=HookedPool), variant)
        runner.call(list, executor.imap(partial(lambda *_: None, Payload()), [Payload()], [Payload()]))
        return argument_counts[:2], (tasks[0].fn, tasks[0].args), runner.count_retained(Payload, *tasks)

    return {variant: inspect_task(variant) for variant in EXECUTORS}


@expect_result((2, 0), preemptions=0)
def _release_buffers_of_closed_stream(runner: Runner) -> object:
    """A running item keeps the stream alive, but neither a buffered result nor a buffered item."""
    functions = [int, Payload, int, runner.create_gate(), partial(bool, Payload())]
    stream = runner.create_pool(1).imap(lambda call: call(), functions, buffersize=5, blocking_input=True)
    runner.call(next, stream)
    count_before_close = runner.count_retained()
    runner.call(stream.close)
    return count_before_close, runner.count_retained()


@expect_result(([0], 0, 0), preemptions=0)
def _release_stream_that_waited_for_capacity(runner: Runner) -> object:
    """The pool does not retain the stream's context, and no rejected task is in a reference cycle."""
    rejected_tasks = []

    class FullQueue(StackQueue):
        def offer(self, task: vp.Future[Any]) -> bool:
            self.enter_method("offer")
            rejected_tasks.append(task)
            return False

    pool, context = runner.create_pool(1, queue=FullQueue(0, None)), Context()
    blocker = runner.submit_blocker(pool)
    context.run(_VARIABLE.set, Payload())
    call = runner.start(list, context.run(pool.imap, int, [0], blocking_input=True))
    runner.call(blocker.open)
    referents = gc.get_referents(*rejected_tasks)
    return call.result, runner.count_retained(), runner.count_retained(vp.Future, *referents)
