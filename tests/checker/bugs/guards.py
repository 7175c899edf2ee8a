"""Each guard of the pool, taken out, and behaviour that only the model can tell is wrong."""

from checker.seeding import Bug, Edit

_GUARDS = [
    Bug(
        "no-recheck-after-enqueue",
        "admit/worker-parks",
        "work_conserving",
        Edit("core._pool_core", "return self._recheck(task)", "return None"),
    ),
    Bug(
        "recheck-starts-no-worker",
        "admit/worker-retires",
        "work_has_worker",
        Edit(
            "core._pool_core",
            "rejection = self._ensure_workers() if",
            "rejection = (self._try_handoff(POLL_QUEUE) and None or None) if",
        ),
    ),
    Bug(
        "no-size-test-on-reserving",
        "admit/last-slot",
        "worker_count_bound",
        Edit("core._pool_core", " if may_reserve(state.ctl, get_limit(state), for_backlog) else None", ""),
    ),
    Bug(
        "termination-check-wakes-no-worker",
        "queue/delay-cancelled",
        "no_idle_worker_after_shutdown",
        Edit("core._pool_core", "        elif is_empty:\n", "        elif False:\n"),
    ),
    Bug(
        "no-queue-test-before-tidying",
        "end/hand-back",
        "refines_model",
        Edit("core._pool_core", "if may_tidy(ctl, is_empty):", "if may_tidy(ctl, True):"),
    ),
    Bug(
        "terminated-runs-twice",
        "end/twice",
        "terminated_once",
        Edit("core._pool_core", "if not may_tidy(state.ctl, True):", "if False:"),
    ),
    Bug(
        "interrupt-is-not-cleared",
        "future/interrupt-late",
        "interrupt_is_task_local",
        Edit(
            "core._worker",
            "self.task = task\n",
            "task._is_interrupted |= bool(self.task and self.task._is_interrupted); self.task = task\n",
        ),
    ),
    Bug(
        "no-recheck-before-parking",
        "admit/worker-parks",
        "work_conserving",
        Edit("core._worker", "delay = core.queue.ready_in()", "delay = None"),
    ),
    Bug(
        "no-claim-between-run-and-cancel",
        "future/cancel-or-run",
        "ends_once",
        Edit("core._worker", "if task._needs_slow_path and not task._try_claim(WORKER_CLAIM):", "if False:"),
    ),
    Bug(
        "canceller-ignores-a-running-task",
        "future/cancel-or-run",
        "ends_once",
        Edit(
            "task._future",
            "proposed = claim if self._task_state == PENDING else WORKER_CLAIM",
            "proposed = claim",
        ),
    ),
    Bug(
        "wake-up-is-not-chained",
        "admit/wakeup-chain",
        "work_conserving",
        Edit("core._worker", "if chains_wakeup:", "if False:"),
    ),
    Bug(
        "notified-worker-starts-no-worker",
        "admit/last-idle-worker",
        "work_conserving",
        Edit("core._worker", "core.reconcile_state()", "core._try_handoff(POLL_QUEUE)"),
    ),
    Bug(
        "grows-beside-idle-workers",
        "admit/during-wakeup-chain",
        "refines_model",
        Edit("core._pool_core", "if state.threads_first and backlog < len(self.idle):", "if False:"),
    ),
    Bug(
        "result-shows-before-the-worker-is-free",
        "admit/after-result",
        "worker_free_before_result",
        Edit("core._worker", "task._task_state = FINISHING", "task._task_state = outcome"),
    ),
    Bug(
        "late-callback-is-lost",
        "future/callback",
        "callbacks_run_once",
        Edit("task._future", "if state < FINISHING or callbacks.pop(key, None) is None:", "if True:"),
    ),
    Bug(
        "bounded-insert-is-unguarded",
        "admit/last-queue-slot",
        "queue_keeps_capacity",
        Edit("queues._storage", "return self.call_locked(self._insert, entry)", "return self._insert(entry)"),
    ),
    Bug(
        "overtaken-insert-stays",
        "signal/submit-to-queue+submits",
        "queue_keeps_capacity",
        Edit(
            "queues._storage",
            "len(self.reserved) + len(entries) <= capacity or not self.remove(entry)",
            "True",
        ),
    ),
    Bug(
        "no-recovery-after-ctrl-c",
        "signal/submit-to-idle+ctrl-c",
        "work_conserving",
        Edit("core._pool_core", "worker.request_queue_poll()", "pass"),
    ),
    Bug(
        "no-recovery-after-an-interrupted-cancel",
        "signal/racing-delay",
        "accepted_task_ends",
        Edit("core._pool_core", "call_recovery(error, self.recover)\n                raise", "raise"),
    ),
    Bug(
        "dead-thread-keeps-its-slot",
        "fails/thread-dies",
        "stats_match_state",
        Edit("core._worker", "self.core.handle_early_thread_exit(self, cause)", "pass"),
    ),
    Bug(
        "dead-thread-takes-its-task-with-it",
        "fails/thread-dies",
        "single_worker_is_fifo",
        Edit(
            "core._pool_core",
            "self._fail_handed_off_task(worker, error, or_oldest=True)",
            "worker.close_handoff_slot()",
        ),
    ),
    Bug(
        "cancel-is-not-counted",
        "busy/cancel+cancel",
        "stats_match_state",
        Edit("task._future", "next(claim.counter)", "pass"),
    ),
]

_BEHAVIOUR = [
    Bug(
        "caller-runs-a-task-before-it-is-due",
        "queue/delay-caller-runs",
        "no_unexpected_error",
        Edit("executor._policies", "sleep(task.delay)", "pass"),
    ),
    Bug(
        "failure-of-execute-is-silent",
        "workers/task-fails",
        "failure_reported_once",
        Edit(
            "core._worker",
            "self.failed += 1\n                        task._report_exception()",
            "self.failed += 1",
        ),
    ),
    Bug(
        "overflow-overtakes-a-sole-worker",
        "admit/in-order-when-full",
        "single_worker_is_fifo",
        Edit("core._pool_core", "self.queue.is_delay_queue or overtakes", "self.queue.is_delay_queue"),
    ),
    Bug(
        "retiring-worker-keeps-its-slot",
        "admit/after-result-as-it-retires",
        "idle_pool_accepts_task",
        Edit(
            "core._pool_core",
            "is EXIT:\n                self.release_worker_slot(worker)",
            "is EXIT:\n                pass",
        ),
    ),
    Bug(
        "shutdown-undoes-stop",
        "end/twice",
        "state_only_advances",
        Edit(
            "core._pool_core",
            "ctl=advance_ctl(state.ctl, target)) if decode_run_state(state.ctl) < target else None",
            "ctl=state.ctl % 2**29 + (target << 29))",
        ),
    ),
    Bug(
        "result-is-lost",
        "admit/in-order",
        "future_matches_task_status",
        Edit(
            "core._worker",
            "task._result = task._fn(*task._args)\n",
            "task._result = None; task._fn(*task._args)\n",
        ),
    ),
    Bug(
        "every-failure-is-reported",
        "workers/task-fails",
        "no_unexpected_error",
        Edit("core._worker", "self.failed += 1", "self.failed += 1; report_uncaught_exception(KeyError())"),
    ),
    Bug(
        "idle-worker-never-retires",
        "workers/lower-core",
        "surplus_retires",
        Edit("core._worker", "min_timeout(timeout, remaining))", "timeout)"),
    ),
    Bug(
        "cancelled-by-a-shutdown-and-rejected",
        "admit/against-cancel-futures",
        "rejected_task_never_runs",
        Edit("core._rejection", " or claim.is_accepted", ""),
    ),
    Bug(
        "caller-runs-and-raises",
        "policy/caller-runs+submit",
        "rejected_task_never_runs",
        Edit(
            "core._rejection",
            "        if task._get_rejection() is not None and not",
            "        if task.done(): raise create_policy_error(core, task)\n"
            "        if task._get_rejection() is not None and not",
        ),
        Edit("core._rejection", "if is_rejected or", "if True or"),
    ),
    Bug(
        "worker-forgets-the-clock",
        "queue/delay-at-shutdown",
        "accepted_task_ends",
        Edit("core._worker", "park(self.parker, timeout)", "park(self.parker, None)"),
    ),
    Bug(
        "resize-ignores-the-core-size",
        "busy/grow+grow",
        "refines_model",
        Edit(
            "executor._thread_pool_executor",
            "_config.with_sizes(state, core_workers, max_workers))",
            "_config.with_sizes(state, None, max_workers))",
        ),
    ),
    Bug(
        "cancel-futures-is-ignored",
        "busy/shutdown+cancel-futures",
        "refines_model",
        Edit("executor._thread_pool_executor", "cancel=cancel_futures", "cancel=False"),
    ),
    Bug(
        "shutdown-now-returns-the-wrong-order",
        "end/hand-back",
        "refines_model",
        Edit("core._pool_core", "for task in pending_tasks if", "for task in reversed(pending_tasks) if"),
    ),
    Bug(
        "rejects-below-capacity",
        "admit/last-queue-slot",
        "refines_model",
        Edit(
            "queues._storage",
            "len(self.reserved) + len(entries) >= capacity:",
            "len(self.reserved) + len(entries) >= capacity - 1:",
        ),
    ),
    Bug(
        "grows-before-queueing",
        "admit/queue-first",
        "refines_model",
        Edit(
            "executor._config",
            "threads_first=queue is None if growth is None else growth is Growth.THREADS_FIRST",
            "threads_first=True",
        ),
    ),
    Bug(
        "grows-beside-an-idle-worker",
        "admit/reuse",
        "idle_pool_accepts_task",
        Edit("core._pool_core", "            or self._try_handoff(task)\n", ""),
    ),
    Bug(
        "takes-the-newest-task",
        "end/hand-back",
        "queue_keeps_order",
        Edit("core._worker", "pop(False)", "pop(True)"),
    ),
    Bug(
        "surplus-worker-takes-a-task",
        "workers/surplus",
        "refines_model",
        Edit("core._ctl", "< STOP and decode_worker_count(ctl) <= maximum", "< STOP"),
    ),
    Bug(
        "hint-outlives-its-version",
        "workers/surplus",
        "refines_model",
        Edit("core._atomic_state", "node.fast_path_mode = SLOW_PATH", "pass"),
    ),
    Bug(
        "the-only-clock-watcher-retires",
        "queue/delay-beside-a-busy-worker",
        "reaches_quiescence",
        Edit("core._worker", "if expired and not queue_empty:", "if False:"),
    ),
    Bug(
        "retires-before-its-keep-alive",
        "admit/reuse",
        "refines_model",
        Edit("core._worker", "remaining <= 0", "remaining <= 60"),
    ),
]

BUGS = [*_GUARDS, *_BEHAVIOUR]
