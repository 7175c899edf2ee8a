"""Bugs in timers, `imap`, asyncio, `stop`, timings and live capacity. The JDK shipped the first four."""

from checker.seeding import Bug, Edit

TIMERS, STREAMING, ASYNCIO = (
    "scheduled._futures",
    "features._imap_consumer",
    "features._asyncio",
)

BUGS = [
    Bug(
        "JDK-7091003-timer-gets-no-worker",
        "timers/core-0",
        "timer_ends",
        Edit("core._ctl", "max(core, 1)", "core"),
    ),
    Bug(
        "JDK-8022642-timer-worker-polls",
        "timers/core-0",
        "idle_worker_never_polls",
        Edit("core._worker", "timeout if expired else", "min_timeout(timeout, 7) if expired else"),
    ),
    Bug(
        "JDK-8176254-series-is-dropped-uncancelled",
        "timers/rearm-shutdown",
        "timer_ends",
        Edit(
            TIMERS,
            "complete_tasks([(self, TaskClaim(CANCELLED, keeps_callable=claim.keeps_callable))])",
            "pass",
        ),
    ),
    Bug(
        "JDK-8358601-timer-queued-after-termination",
        "timers/schedule-shutdown",
        "no_timer_after_termination",
        Edit(
            "core._pool_core",
            "self._ensure_workers() if self.get_run_state() == RUNNING",
            "self._ensure_workers() if self.queue.is_delay_queue",
        ),
    ),
    Bug(
        "next-run-misses-the-shutdown",
        "timers/rearm-shutdown",
        "shutdown_policy_holds",
        Edit(
            TIMERS,
            "elif not pool._allows_periodic():",
            "elif not pool._allows_periodic() and execution not in pool.queue:",
        ),
    ),
    Bug(
        "timer-is-cancelled-and-rejected",
        "timers/schedule-not-kept",
        "rejected_timer_is_counted",
        Edit(
            "scheduled._executor",
            "claim = core.create_shutdown_claim()",
            "claim = core.create_shutdown_claim(); claim.is_accepted = False",
        ),
    ),
    Bug(
        "next-run-misses-the-cancel",
        "timers/rearm-cancel",
        "no_run_after_cancel",
        Edit(TIMERS, "if not self.done() and pool", "if pool"),
        Edit("scheduled._futures", "if self.done() or execution.done():", "if execution.done():"),
    ),
    Bug(
        "next-run-is-due-at-once",
        "timers/rearm-cancel",
        "timer_never_early",
        Edit(TIMERS, "+ self._period", ""),
    ),
    Bug(
        "next-run-is-queued-at-the-start",
        "timers/overrun",
        "periodic_runs_never_overlap",
        Edit(
            "scheduled._futures",
            "        self._execution = execution\n",
            "        if not self._execution: execution._fn = lambda *a: ("
            "self._enqueue_next_execution(has_timed_out=False), fn(*a))\n"
            "        self._execution = execution\n",
        ),
    ),
    Bug(
        "slow-items-share-a-drain-task",
        "imap/slow-items",
        "imap_is_work_conserving",
        Edit("features._imap_scheduler", "if self.needs_task():", "if False:"),
    ),
    Bug(
        "item-waits-for-the-next-read",
        "imap/blocked-input",
        "imap_is_work_conserving",
        Edit("features._imap_consumer", "if not pending_tasks:", "if False:"),
    ),
    Bug(
        "drain-task-keeps-its-worker",
        "imap/fair",
        "imap_is_fair",
        Edit("features._imap_scheduler", "if clock() >= slice_end or not", "if not"),
    ),
    Bug(
        "window-is-one-too-wide",
        "imap/reader",
        "imap_respects_buffersize",
        Edit("features._imap_consumer", "self.read_limit = index +", "self.read_limit = index + 1 +"),
    ),
    Bug(
        "late-error-is-lost",
        "imap/close",
        "error_delivered_once",
        Edit("features._imap_state", "if self.is_closed:", "if False:"),
    ),
    Bug(
        "stream-goes-on-after-its-consumer",
        "imap/close-many",
        "imap_stops_after_close",
        Edit("features._imap_consumer", "self.state.close()", "pass"),
    ),
    Bug(
        "finished-drain-task-wakes-no-consumer",
        "imap/shutdown-now",
        "imap_yields_every_result",
        Edit(
            "features._imap_state",
            "self.unfinished_tasks.pop(task, None)\n        wake_all(self.consumer_waiters)",
            "self.unfinished_tasks.pop(task, None)",
        ),
    ),
    Bug(
        "rejected-reader-wakes-no-consumer",
        "imap/blocked-reader",
        "imap_yields_every_result",
        Edit(
            "features._imap_scheduler",
            "if rejection is not None and get_ident()",
            "if rejection is not None and not yields and get_ident()",
        ),
    ),
    Bug(
        "stream-is-rejected-when-full",
        "imap/full-pool",
        "rejection_reason_is_valid",
        Edit(STREAMING, "if rejection is FULL:", "if False:"),
    ),
    Bug(
        "loop-misses-a-late-callback",
        "asyncio/results",
        "coroutine_resumes",
        Edit(
            "features._loop_callbacks",
            "            self.is_drain_scheduled = False\n            for _",
            "            for _",
        ),
        Edit(
            "features._loop_callbacks",
            "callbacks.popleft()\n",
            "callbacks.popleft()\n            self.is_drain_scheduled = False\n",
        ),
    ),
    Bug(
        "admission-queue-registers-too-late",
        "asyncio/cancel",
        "coroutine_resumes",
        Edit(
            "features._asyncio",
            "register_waiter(self.core, self, self)\n"
            "            if not task._loop_future.done() and not self._try_admit(task):\n",
            "if not task._loop_future.done() and not self._try_admit(task):\n"
            "                register_waiter(self.core, self, self)\n",
        ),
    ),
    Bug(
        "termination-is-awaited-too-late",
        "asyncio/results",
        "coroutine_resumes",
        Edit(
            "features._asyncio",
            "waiter._run_on_loop()\n        await waiter.wait(timeout)",
            "await waiter.wait(timeout)",
        ),
    ),
    Bug(
        "stop-forgets-the-queue",
        "stop/deadline",
        "stop_accounts_for_every_task",
        Edit(
            "features._graceful_shutdown",
            "StopReport(drained, terminated, never_started,",
            "StopReport(drained, terminated, [],",
        ),
    ),
    Bug(
        "workers-share-a-histogram",
        "stop/timings",
        "timings_count_every_task",
        Edit("features._latency_histogram", "free_pairs.pop()", "all_pairs[0]"),
    ),
    Bug(
        "raised-capacity-wakes-no-waiter",
        "capacity/raised",
        "waiters_wake",
        Edit("queues._blocking", "wake_all(storage.not_full_waiters)", "pass"),
    ),
]
