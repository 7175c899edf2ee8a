"""One round of the soak: tasks from several threads, and the check of what became of each."""

from __future__ import annotations

import concurrent.futures as cf
import random
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import verified_pool as vp

SUBMITTER_COUNT = 3
TASKS_PER_SUBMITTER = 2000
KEYS_PER_SUBMITTER = 3
GROUP_SIZE = 8
MAX_CONCURRENCY = 2
SHORT_TIMEOUT = 0.0005
COUNTER_NAMES = ("completed", "failed", "cancelled", "rejected", "timed_out")

POLICIES: list[vp.RejectionPolicy] = [
    vp.AbortPolicy(),
    vp.CallerRunsPolicy(),
    vp.DiscardPolicy(),
    vp.DiscardOldestPolicy(),
    vp.BlockPolicy(),
]
SHUTDOWN_CALLS: list[Callable[[vp.ThreadPoolExecutor], object]] = [
    lambda pool: pool.shutdown(wait=False),
    lambda pool: pool.shutdown(wait=False, cancel_futures=True),
    lambda pool: pool.shutdown_now(),
]


class InjectedError(Exception):
    """Raised by the tasks that are meant to fail."""


def require(condition: object, problem: str) -> None:
    if not condition:
        raise SystemExit(f"soak failed: {problem}")


def reconfigure_pool(pool: vp.ThreadPoolExecutor, generator: random.Random) -> None:
    max_workers = generator.randint(1, 6)
    pool.resize(core_workers=generator.randint(0, max_workers), max_workers=max_workers)
    pool.keep_alive = generator.choice([0, SHORT_TIMEOUT, 60])
    pool.rejection_policy = generator.choice(POLICIES)


def _check_counters(before: vp.Stats, after: vp.Stats, counts: Counter[str]) -> None:
    """The counters must account for every task. Two outcomes may each go to one of two counters."""
    surplus = {name: getattr(after, name) - getattr(before, name) - counts[name] for name in COUNTER_NAMES}
    # A task that expired, or whose group was cancelled, just after a worker dequeued it counts as failed.
    dequeued_count = surplus["completed"]
    surplus["rejected"] -= counts["abandoned"] - dequeued_count
    # A task that a cancelled group rejects is counted only if the cancellation or a shutdown found it first.
    require(
        0 <= dequeued_count == surplus["failed"] <= counts["abandoned"]
        and min(surplus["rejected"], surplus["cancelled"]) >= 0
        and surplus["rejected"] + surplus["cancelled"] <= counts["rejected_by_group"]
        and surplus["timed_out"] == after.queued == 0,
        f"the counters went from {before} to {after}, but the outcomes were {dict(counts)}",
    )


class Round:
    def __init__(self, pool: vp.ThreadPoolExecutor, seed: float, *, shuts_down: bool) -> None:
        self.pool = pool
        self.seed = seed
        self.shuts_down = shuts_down
        self.limiter = vp.Limiter(max_concurrency=MAX_CONCURRENCY, rate=200_000, burst=10)
        self.futures: dict[int, vp.Future[int]] = {}
        self.rejected_ids: list[int] = []
        self.group_rejected_ids: list[int] = []
        self.runs: list[tuple[int, bool]] = []  # the task's id, and whether its submitter ran it
        self.callback_ids: list[int] = []
        self.called_back_ids: list[int] = []
        self.running_ids: dict[object, set[int]] = {}  # by key, limiter or group
        self.last_id_by_key: dict[object, int] = {}
        self.violations: list[str] = []

    def run(self) -> Counter[str]:
        """Run and check the round, and return the number of tasks with each outcome."""
        initial_stats = self.pool.stats()
        with cf.ThreadPoolExecutor(SUBMITTER_COUNT) as submitters:
            list(submitters.map(self._submit_tasks, range(SUBMITTER_COUNT)))
        cf.wait(self.futures.values())
        if self.shuts_down:
            self.pool.shutdown()
        self.pool.wait_until_idle()
        while self.pool.stats().active:  # callbacks run after their future is done
            time.sleep(0.001)
        counts = self._check_outcomes()
        _check_counters(initial_stats, self.pool.stats(), counts)
        return counts

    # Tasks

    def _run_task(self, task_id: int, submitter: threading.Thread) -> int:
        # Not by ident, which a new worker can inherit from a submitter that has exited.
        self.runs.append((task_id, threading.current_thread() is submitter))
        if task_id % 97 == 0:
            raise InjectedError
        return task_id

    def _run_tracked_task(self, scope: object, limit: int, task_id: int, submitter: threading.Thread) -> int:
        running_ids = self.running_ids.setdefault(scope, set())
        running_ids.add(task_id)
        try:
            if len(running_ids) > limit:
                self.violations.append(f"more than {limit} tasks of {scope!r} ran at once")
            if limit == 1 and self.last_id_by_key.get(scope, -1) > task_id:
                self.violations.append(f"task {task_id} ran after a later one with key {scope!r}")
            self.last_id_by_key[scope] = task_id
            return self._run_task(task_id, submitter)
        finally:
            running_ids.remove(task_id)

    def _run_slow_task(self, task_id: int, submitter: threading.Thread) -> int:
        self._run_task(task_id, submitter)
        vp.sleep(SHORT_TIMEOUT)
        return task_id

    # Submitters

    def _submit_tasks(self, submitter_index: int) -> None:
        generator, first_id = (
            random.Random(self.seed + submitter_index),
            submitter_index * TASKS_PER_SUBMITTER,
        )
        task_ids = iter(range(first_id, first_id + TASKS_PER_SUBMITTER))
        shutdown_id = generator.randrange(TASKS_PER_SUBMITTER // 2, TASKS_PER_SUBMITTER)
        must_shut_down = self.shuts_down and submitter_index == 0
        for task_id in task_ids:
            if must_shut_down and task_id >= shutdown_id:
                generator.choice(SHUTDOWN_CALLS)(self.pool)
            if generator.random() < 0.003:
                self._run_group([task_id for _, task_id in zip(range(GROUP_SIZE), task_ids, strict=False)])
                continue
            try:
                future = self._submit(*self._choose_options(submitter_index, generator), task_id)
            except vp.RejectedExecutionError as error:
                if error.reason is vp.Reason.SHUT_DOWN:
                    return
                time.sleep(0)
                continue
            choice = generator.random()
            if choice < 0.05:
                self.futures.get(task_id - generator.randrange(20), future).cancel()
            elif choice < 0.07:
                self.callback_ids.append(task_id)
                future.add_done_callback(partial(self._record_callback, task_id))
            elif choice < 0.075:
                cf.wait([future])
            elif choice < 0.078:
                reconfigure_pool(self.pool, generator)
        if must_shut_down:
            self.pool.shutdown(wait=False)

    def _choose_options(
        self, submitter_index: int, generator: random.Random
    ) -> tuple[Any, Callable[..., int]]:
        """Return the executor or view for the next task, and the task's function."""
        choice, with_options = generator.random(), self.pool.with_options
        if choice < 0.05:
            key = (submitter_index, generator.randrange(KEYS_PER_SUBMITTER))
            return with_options(key=key), partial(self._run_tracked_task, key, 1)
        if choice < 0.08:
            task = partial(self._run_tracked_task, self.limiter, MAX_CONCURRENCY)
            return with_options(limiter=self.limiter), task
        if choice < 0.1:
            return with_options(queue_timeout=SHORT_TIMEOUT), self._run_task
        if choice < 0.102:
            return with_options(run_timeout=SHORT_TIMEOUT), self._run_slow_task
        return self.pool, self._run_task

    def _submit(self, executor: Any, task: Callable[..., int], task_id: int) -> vp.Future[int]:
        try:
            self.futures[task_id] = executor.submit(task, task_id, threading.current_thread())
        except vp.RejectedExecutionError:
            is_group = isinstance(executor, vp.TaskGroup)
            (self.group_rejected_ids if is_group else self.rejected_ids).append(task_id)
            raise
        return self.futures[task_id]

    def _run_group(self, task_ids: list[int]) -> None:
        # A failed task, a discard policy or a shutdown makes the block raise. `_check_outcomes` checks which.
        with suppress(Exception), self.pool.create_task_group() as group:
            for task_id in task_ids:
                self._submit(group, partial(self._run_tracked_task, group, GROUP_SIZE), task_id)
        if self.running_ids.get(group) or not all(
            self.futures[i].done() for i in task_ids if i in self.futures
        ):
            self.violations.append("a task outlived its group")

    def _record_callback(self, task_id: int, _: object) -> None:
        self.called_back_ids.append(task_id)

    # Checks

    def _check_outcomes(self) -> Counter[str]:
        ran_on_submitter = dict(self.runs)
        require(not self.violations, "; ".join(self.violations[:3]))
        require(len(ran_on_submitter) == len(self.runs), "a task ran twice")
        require(
            ran_on_submitter.keys().isdisjoint(self.rejected_ids + self.group_rejected_ids),
            "a rejected task ran",
        )
        require(
            sorted(self.called_back_ids) == sorted(self.callback_ids), "a callback did not run exactly once"
        )
        counts = Counter(ran=len(self.runs), rejected=len(self.rejected_ids))
        counts["rejected_by_group"] = len(self.group_rejected_ids)
        for task_id, future in self.futures.items():
            has_run = task_id in ran_on_submitter
            if future.cancelled():
                require(not has_run, f"{future!r} ran")
                counts["cancelled"] += 1
                continue
            error = future.exception()
            expected_errors = (
                (InjectedError, vp.Interrupted) if has_run else (vp.RejectedExecutionError, vp.Interrupted)
            )
            if error is None:
                require(has_run and future.result() == task_id, f"{future!r} lacks its task's result")
            else:
                is_expected = isinstance(error, (*expected_errors, vp.TaskTimeoutError))
                require(is_expected, f"task {task_id} failed with {error!r}; has_run={has_run}")
            counts["timed_out"] += isinstance(error, vp.TaskTimeoutError)
            if has_run and not ran_on_submitter[task_id]:
                counts["completed"] += 1
                counts["failed"] += error is not None
            elif has_run or isinstance(error, vp.RejectedExecutionError):
                counts["rejected"] += 1
            else:
                counts["abandoned"] += 1
        return counts
