"""The sorted list below the priority and delay queues: nested calls, long queues and cancelled tasks."""

from __future__ import annotations

from functools import partial
from typing import Any

import verified_pool as vp

from ..signal_handlers import HandlerError, raise_handler_error
from .queue_items import fill_queue
from .reachability import list_reachable_objects
from .runner import Runner, expect_result

_CHUNK_SIZE = 256  # the sorted list splits a longer chunk in two


def _create_queue_with_empty_chunk() -> Any:
    """Return a priority queue that holds only `_CHUNK_SIZE`, behind a chunk that `poll` has emptied."""
    queue = fill_queue(vp.PriorityBlockingQueue(), *range(_CHUNK_SIZE // 2 + 1), _CHUNK_SIZE)
    queue.remove(1)  # rebuilds the list from half-full chunks
    queue.drain(_CHUNK_SIZE // 2)
    return queue


@expect_result(([1, 2, 3], [4]), preemptions=0)
def _drain_inside_sorted_insert(runner: Runner) -> object:
    class DrainingKey(int):
        def __lt__(self, other: int) -> bool:
            drained.extend(queue.drain())
            return int(self) < other

    queue, drained = fill_queue(vp.PriorityBlockingQueue(), 1, 2, 3), list[int]()
    queue.put(DrainingKey(4))
    return drained, queue.drain()


@expect_result(True, preemptions=0, signals=1)
def _poll_and_raise_in_handler_during_sorted_insert(runner: Runner) -> object:
    def poll_and_raise() -> None:
        queue.poll()
        raise_handler_error()

    queue = fill_queue(vp.PriorityBlockingQueue(), 1, 3)
    call = runner.start_signalled(partial(queue.offer, 2), poll_and_raise)
    return call.result is (HandlerError if runner.was_signalled else True)


@expect_result((_CHUNK_SIZE, 0), preemptions=0, signals=1)
def _insert_in_handler_while_dropping_chunk(runner: Runner) -> object:
    queue = _create_queue_with_empty_chunk()
    call = runner.start_signalled(queue.poll, partial(queue.put, _CHUNK_SIZE + 1))
    return call.result, len(queue) - runner.was_signalled


@expect_result(True, preemptions=0, signals=1)
def _insert_in_handler_while_splitting_chunk(runner: Runner) -> object:
    queue = fill_queue(vp.PriorityBlockingQueue(), *range(_CHUNK_SIZE))
    runner.start_signalled(partial(queue.put, _CHUNK_SIZE), partial(queue.put, _CHUNK_SIZE + 1))
    return list(queue) == list(range(_CHUNK_SIZE + 1 + runner.was_signalled))


@expect_result(True, preemptions=0, signals=1)
def _split_chunk_in_handler_during_iteration(runner: Runner) -> object:
    """A snapshot that has the handler's last item also has its earlier ones."""
    queue, items = _create_queue_with_empty_chunk(), [*range(_CHUNK_SIZE, 2 * _CHUNK_SIZE + 2), 0]
    snapshot = runner.start_signalled(lambda: [*iter(queue)], partial(fill_queue, queue, *items[1:])).result
    return snapshot == sorted(items[: len(snapshot)])


@expect_result(True, preemptions=0)
def _bound_items_that_poll_moves(runner: Runner) -> object:
    """Removing the head of a `list` is one step but takes linear time, so no list may grow with the queue."""
    queue = fill_queue(vp.PriorityBlockingQueue(), *range(2 * _CHUNK_SIZE))
    lists = [value for value in list_reachable_objects([queue], []) if type(value) is list]
    return max(map(len, lists)) <= _CHUNK_SIZE


@expect_result((0, True, 0), preemptions=0)
def _release_cancelled_tasks_of_sorted_queue(runner: Runner) -> object:
    """A task is released at once. Its key is released after further cancellations, or with the last task."""

    class Key(int):
        pass

    pool, task_count = runner.create_pool(1, queue=vp.PriorityBlockingQueue(key=lambda _: Key())), 40
    runner.submit_blocker(pool)
    head, future_count = pool.submit(int), runner.count_retained(vp.Future)
    for _ in range(task_count):
        pool.submit(int).cancel()
    retained_count, key_count = runner.count_retained(vp.Future) - future_count, runner.count_retained(Key)
    head.cancel()
    return retained_count, key_count < task_count, runner.count_retained(Key)


@expect_result(0, preemptions=0, signals=1)
def _release_task_of_interrupted_sorted_insert(runner: Runner) -> object:
    pool = runner.create_pool(1, queue=vp.PriorityBlockingQueue())
    runner.submit_blocker(pool)
    future_count = runner.count_retained(vp.Future)
    runner.start_signalled(partial(pool.submit, int), raise_handler_error)
    return runner.count_retained(vp.Future) - future_count - len(pool.queue)
