"""Bugs in hooks, context, workers' lifetimes, bulk calls, blocked submitters and timer spacing."""

from checker.seeding import Bug, Edit

HOOKS, BULK, CORE, WORKER = "features._task_hooks", "features._bulk_submit", "core._pool_core", "core._worker"
PERIODIC = "scheduled._futures"

BUGS = [
    Bug(
        "after-hook-is-skipped-on-error",
        "hooks/results",
        "hooks_surround_each_task",
        Edit(HOOKS, "task._pool.after_execute(", "task._exception or task._pool.after_execute("),
    ),
    Bug(
        "before-hook-error-is-not-reported",
        "hooks/errors",
        "uncaught_error_reported_once",
        Edit(HOOKS, "if not task._reports_errors:", "if task._reports_errors:"),
    ),
    Bug(
        "terminated-is-entered-before-its-hook",
        "hooks/results",
        "terminated_hook_runs_last",
        Edit(CORE, "call_hook(hook)", "enter_terminated(); call_hook(hook)"),
    ),
    Bug(
        "context-is-not-copied",
        "context/submit",
        "context_follows_submitter",
        Edit(HOOKS, "task._context = copy_context()", "task._context = None"),
    ),
    Bug(
        "initializer-runs-only-on-a-sole-worker",
        "initializer/slow",
        "initializer_runs_first",
        Edit(WORKER, "if core.settings.initializer is not None:", "if len(list(core.get_workers())) == 1:"),
    ),
    Bug(
        "broken-pool-reports-a-shutdown",
        "initializer/raises",
        "broken_pool_shuts_down",
        Edit("core._rejection", "if core.initializer_error is not None:", "if False:"),
    ),
    Bug(
        "call-raises-although-its-policy-ran-the-task",
        "policy/custom-runs-and-raises",
        "outcome_matches_execution",
        Edit("core._rejection", "if is_rejected or", "if True or"),
    ),
    Bug(
        "lost-worker-is-not-replaced",
        "lost-worker/while-idle",
        "lost_worker_is_replaced",
        Edit(CORE, "if not is_recurring:", "if False:"),
    ),
    Bug(
        "wake-up-restarts-the-keep-alive",
        "keep-alive/reuse",
        "worker_retires_on_time",
        Edit(
            WORKER,
            "park(self.parker, timeout if expired else min_timeout(timeout, remaining))",
            "park(self.parker, min_timeout(timeout, remaining)); "
            "self.idle_since += monotonic() < now + remaining",
        ),
    ),
    Bug(
        "cached-pool-queues",
        "factory/cached_thread_pool",
        "factory_sets_parallelism",
        Edit(
            "executor._factories",
            "ThreadPoolExecutor(MAX_WORKERS, core_workers=0, queue=SynchronousQueue(),",
            "ThreadPoolExecutor(2, core_workers=0,",
        ),
    ),
    Bug(
        "map-accepts-an-empty-buffer",
        "invalid-call/each",
        "invalid_call_changes_nothing",
        Edit(BULK, "if buffersize < 1:", "if buffersize < 0:"),
    ),
    Bug(
        "invoke-any-returns-a-failure",
        "bulk/invoke-any-second",
        "call_results_are_correct",
        Edit(BULK, "return future._exception is None", "return True"),
    ),
    Bug(
        "invoke-all-leaves-tasks-queued-after-timeout",
        "bulk/invoke-all-timeout",
        "call_results_are_correct",
        Edit(BULK, "    _cancel_all(futures)\n    for future in futures:", "    for future in futures:"),
    ),
    Bug(
        "priority-ties-are-lifo",
        "queue/priority-ties",
        "equal_priorities_are_fifo",
        Edit(
            "queues._sorted_list",
            "bisect_right(chunk, key, key=get_key)",
            "len([v for v in chunk if get_key(v) < key])",
        ),
        Edit("queues._sorted_list", "not key < get_key(chunk[-1])", "get_key(chunk[-1]) < key"),
    ),
    Bug(
        "discard-oldest-drops-the-most-urgent",
        "queue/priority-discard-oldest",
        "discard_drops_oldest",
        Edit("core._rejection", "core.queue.peek_oldest() or", "core.queue.peek() or"),
    ),
    Bug(
        "worker-blocks-on-its-own-pool",
        "edge-case/block-in-task",
        "edge_case_has_documented_result",
        Edit("core._capacity_waiters", "core.is_own_worker() or is_reentered(", "is_reentered("),
    ),
    Bug(
        "queue-swallows-a-handlers-exception",
        "queue-signal/linked-poll+raises",
        "signal_preserves_queue_items",
        Edit(
            "queues._item_storage",
            "return self.items.popleft() if self.items else None",
            "try: return self.items.popleft()\n            except IndexError: return None",
        ),
    ),
    Bug(
        "emptied-wait-queue-hides-the-callbacks",
        "linearizable/future-pairs",
        "linearizable",
        Edit(
            "task._future",
            "if self._has_completion_hooks or self._wait_queue or self._standard_waiters or self._callbacks:",
            "observers = self._has_completion_hooks or self._wait_queue or self._standard_waiters or "
            "self._callbacks"
            "\n        if observers:",
        ),
    ),
    Bug(
        "admitted-submitter-does-not-wake-the-next",
        "blocked/two-cancels",
        "waiters_wake",
        Edit("base._parking", "    if wait_queue:\n        wake_first(wait_queue)", "    pass"),
    ),
    Bug(
        "fixed-delay-counts-from-the-due-time",
        "timers/fixed-delay",
        "timer_runs_on_schedule",
        Edit(PERIODIC, "(self._due_time if self._is_fixed_rate else now)", "self._due_time"),
    ),
    Bug(
        "equal-timers-are-lifo",
        "timers/due-order",
        "timers_start_in_due_order",
        Edit(
            "queues._sorted_list",
            "bisect_right(chunk, key, key=get_key)",
            "len([v for v in chunk if get_key(v) < key])",
        ),
        Edit("queues._sorted_list", "not key < get_key(chunk[-1])", "get_key(chunk[-1]) < key"),
    ),
    Bug(
        "idle-worker-and-blocked-submitter-wake-each-other",
        "queue/delay-blocks-in-growing-pool",
        "refines_model",
        Edit(
            CORE,
            "if not self.queue.is_delay_queue:\n            self.reconcile_state()",
            "self.reconcile_state()",
        ),
    ),
    Bug(
        "broken-pool-reports-an-accepted-task",
        "initializer/raises-at-cancel",
        "no_unexpected_error",
        Edit("core._rejection", "if has_called_policy and not isinstance", "if not isinstance"),
    ),
    Bug(
        "loop-admits-its-newest-task",
        "asyncio/admission-order",
        "async_admission_is_fifo",
        Edit("features._asyncio", "peek_first(self.tasks)", "next(reversed(self.tasks), None)"),
    ),
]
