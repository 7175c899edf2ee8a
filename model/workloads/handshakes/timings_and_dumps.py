"""What `timings` and `running_tasks` report."""

from __future__ import annotations

from ... import engine
from .runner import Runner, expect_result

_CALLBACK_NAME = "a done-callback"


@expect_result([(2, 3, 3, 1.5), (2, 4, 3, 2)], preemptions=0)
def _summarize_queue_waits_and_run_times(runner: Runner) -> object:
    pool = runner.create_pool(1)
    pool.start_timing()
    for seconds in (3, 1):
        runner.call(pool.submit, engine.sleep, seconds)
    runner.sleep(5)
    return [(summary.count, summary.total, summary.maximum, summary.mean) for summary in pool.timings()]


@expect_result(0, preemptions=0)
def _time_tasks_in_constant_memory(runner: Runner) -> object:
    """The result is the number of objects that each further task leaves behind."""
    pool, batch_size, object_counts = runner.create_pool(1), 4, []
    pool.start_timing()
    for _ in range(2):
        for _ in range(batch_size):
            runner.call(pool.submit, int)
        object_counts.append(runner.count_retained(object))
    return max(0, object_counts[1] - object_counts[0]) // batch_size


@expect_result([_CALLBACK_NAME], preemptions=0)
def _list_running_done_callback(runner: Runner) -> object:
    pool, task = runner.create_pool(1), runner.create_gate()
    runner.call(pool.submit, task).add_done_callback(runner.create_gate())
    runner.call(task.open)
    return [running.name for running in pool.running_tasks()]


@expect_result(False, preemptions=0, signals=1)
def _list_running_tasks_as_next_task_starts(runner: Runner) -> object:
    """A task that has ended has no callable, but must not be listed as a done-callback."""

    def wait_for_next_task() -> None:
        first_task.open()
        engine.wait_until(lambda: second_task.call_count)

    pool = runner.create_pool(1)
    first_task, second_task = runner.submit_blocker(pool), runner.submit_blocker(pool)
    call = runner.start_signalled(pool.running_tasks, wait_for_next_task)
    return _CALLBACK_NAME in [running.name for running in call.result]
