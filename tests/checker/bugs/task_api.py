"""Bugs in nested waits, groups, options, worker set-up and interrupts. The first six were in the pool."""

from checker.seeding import Bug, Edit

CORE, WORKER, WAITS, IDLE = "core._pool_core", "core._worker", "core._nested_waits", "core._lifecycle_waits"
GROUP, PERMITS, SUPERVISOR = "features._task_group", "features._permit_queue", "features._task_supervisor"
TIMER, CURRENT_TASK = "features._deadline_timer", "features._current_task"
EXECUTOR = "executor._thread_pool_executor"

BUGS = [
    Bug(
        "dependent-of-cycle-raises",
        "waits/cycle-and-dependent",
        "deadlock_error_only_in_cycle",
        Edit(WAITS, "if wait not in _list_reachable_waits(wait, deadlocked):", "if False:"),
    ),
    Bug(
        "handoff-follows-cancelling-shutdown",
        "worker-setup/handoff+cancel_futures",
        "shutdown_cancels_pending_tasks",
        Edit(CORE, "return not self._try_revoke_handoff(worker, handoff_slot)", "return True"),
    ),
    Bug(
        "failed-worker-hides-its-task",
        "worker-setup/fails+idle",
        "wait_until_idle_never_early",
        Edit(
            WORKER, "handoff_slot = self.closed_slot = self.handoff_slot", "handoff_slot = self.handoff_slot"
        ),
    ),
    Bug(
        "cancelled-task-stays-in-view",
        "options/shutdown-view",
        "task_api_loses_no_task",
        Edit(SUPERVISOR, "if task._claim is not None:", "if False:"),
    ),
    Bug(
        "second-starvation-wakes-no-waiter",
        "waits/starved-again",
        "no_starvation_deadlock",
        Edit(WAITS, "if is_starved and not wait.has_woken_others:", "if False:"),
    ),
    Bug(
        "cancelled-handoff-delays-idle",
        "worker-setup/handoff+cancel_and_wait",
        "wait_until_idle_never_late",
        Edit(IDLE, "command.done()", "False"),
    ),
    Bug(
        "starved-pool-does-not-help",
        "waits/child",
        "no_starvation_deadlock",
        Edit(WAITS, "(is_starved or helps_eagerly)", "(helps_eagerly)"),
    ),
    Bug(
        "waiter-ignores-key-holder",
        "waits/key-holder",
        "no_starvation_deadlock",
        Edit(WAITS, "supervisor.list_permit_holders()", "()"),
    ),
    Bug(
        "cycle-through-key-is-missed",
        "waits/own-key",
        "no_starvation_deadlock",
        Edit(WAITS, "supervisor.is_blocked_by(waiting_tasks)", "False"),
    ),
    Bug(
        "both-waiters-of-cycle-raise",
        "waits/cycle",
        "deadlock_error_only_in_cycle",
        Edit(WAITS, "wait.is_failing = True", "pass"),
    ),
    Bug(
        "waiter-helps-before-starvation",
        "waits/busy-worker",
        "helps_only_when_starved",
        Edit(WAITS, "(is_starved or helps_eagerly)", "(True)"),
    ),
    Bug(
        "full-group-exceeds-maximum",
        "groups/full",
        "task_api_keeps_worker_bound",
        Edit(
            CORE,
            "self._add_worker(task, ControlState.get_maximum_limit,",
            "self._add_worker(task, lambda state: state.maximum + 1,",
        ),
    ),
    Bug(
        "group-does-not-wait-after-error",
        "groups/block-raises",
        "group_tasks_stop_before_exit",
        Edit(
            GROUP,
            "self.cancel()\n            self._wait_for_tasks()",
            "self.cancel()\n            error or self._wait_for_tasks()",
        ),
    ),
    Bug(
        "group-misses-racing-submit",
        "groups/submit",
        "group_tasks_stop_before_exit",
        Edit(GROUP, "self._task_set.is_closed = True", "pass"),
    ),
    Bug(
        "group-drops-later-failures",
        "groups/two-failures",
        "group_raises_every_failure",
        Edit(GROUP, "(is_interruption or self._is_caused_by_cancellation(error))", "(True)"),
    ),
    Bug(
        "group-hides-shutdown",
        "groups/shutdown-now",
        "group_raises_every_failure",
        Edit(GROUP, "self._was_cancelled_by_shutdown = True", "pass"),
    ),
    Bug(
        "group-does-not-interrupt",
        "groups/timeout",
        "group_cancellation_is_prompt",
        Edit(GROUP, "task._interrupt()", "pass"),
    ),
    Bug(
        "group-interrupts-whole-pool",
        "groups/bystander",
        "group_spares_other_tasks",
        Edit(
            GROUP,
            "for task in dict(self._task_set.tasks):",
            "for task in [w.task for w in self._core.get_workers() if w.task]:",
        ),
    ),
    Bug(
        "shutdown-ignores-held-tasks",
        "options/key-shutdown-now",
        "task_api_loses_no_task",
        Edit(CORE, "dict.fromkeys(tasks) | reserved", "dict.fromkeys(tasks)"),
    ),
    Bug(
        "held-task-misses-its-grant",
        "options/key",
        "task_api_loses_no_task",
        Edit(SUPERVISOR, "if enqueue_held_task(self.core, ticket):", "if False:"),
    ),
    Bug(
        "one-permit-too-many",
        "options/concurrency",
        "limit_holds",
        Edit(PERMITS, "len(holders) >= self._max_concurrency", "len(holders) > self._max_concurrency"),
    ),
    Bug(
        "run-timeout-releases-key",
        "options/run-timeout-holds-key",
        "limit_holds",
        Edit(
            SUPERVISOR,
            "task._fail_while_running(error)",
            "task._fail_while_running(error); leave_permit_queue(self.ticket)",
        ),
    ),
    Bug(
        "stall-causes-burst",
        "options/burst",
        "rate_limit_holds",
        Edit(PERMITS, "max(link[0], monotonic())", "(link[0] or monotonic())"),
    ),
    Bug(
        "newest-ticket-is-first",
        "options/two-keys",
        "key_keeps_order",
        Edit(
            PERMITS,
            "link = self._tail",
            "link = self._tail\n"
            "        if (head := self._cursor.get(0)) and not head[0].is_granted:\n"
            "            self._cursor[0], node = (ticket, head[1]), (head[0], {})",
        ),
    ),
    Bug(
        "keys-share-one-queue",
        "options/two-keys",
        "held_task_occupies_no_worker",
        Edit(SUPERVISOR, "self.options.limiter, self.options.key, ticket", "self.options.limiter, 0, ticket"),
    ),
    Bug(
        "start-trusts-the-timer",
        "options/late-timer",
        "expired_task_never_starts",
        Edit(SUPERVISOR, "if monotonic() > self.queue_deadline:", "if False:"),
    ),
    Bug(
        "timeout-interrupts-next-task",
        "options/run-timeout-tie",
        "timeout_is_task_local",
        Edit(SUPERVISOR, "task._mark_interrupted()", "(worker.task or task)._mark_interrupted()"),
    ),
    Bug(
        "timer-misses-new-deadline",
        "options/two-deadlines",
        "timeout_is_prompt",
        Edit(TIMER, "if due_time < self._next_wakeup:", "if self._next_wakeup == inf:"),
    ),
    Bug(
        "idle-waiter-is-not-woken",
        "options/key-idle",
        "wait_until_idle_never_late",
        Edit(WORKER, "if core.quiescence_waiters:", "if False:"),
    ),
    Bug(
        "view-shutdown-does-not-wait",
        "views/execute",
        "view_shutdown_waits_for_its_tasks",
        Edit("executor._view", "task_set.wait_until_empty(core)", "pass"),
    ),
    Bug(
        "view-imap-yields-wrong-value",
        "views/return_exceptions",
        "view_delivers_every_outcome",
        Edit(
            "features._imap_item_scheduler",
            "state.results, error)",
            "state.results, None)",
        ),
    ),
    Bug(
        "termination-precedes-context-exit",
        "worker-setup/retires",
        "worker_context_exits_once",
        Edit(WORKER, "self.core.termination_blockers[self] = None", "pass"),
    ),
    Bug(
        "handed-off-task-is-not-cancelled",
        "worker-setup/handoff+shutdown_now",
        "shutdown_cancels_pending_tasks",
        Edit(CORE, "dict.fromkeys(self.list_handed_off_tasks())", "{}"),
    ),
    Bug(
        "handed-off-task-is-not-counted",
        "worker-setup/handoff+stats",
        "stats_count_pending_tasks",
        Edit("core._stats", "len(core.list_handed_off_tasks())", "0"),
    ),
    Bug(
        "handed-off-task-is-not-stolen",
        "worker-setup/steal",
        "idle_worker_steals_handed_off_task",
        Edit(WORKER, "core.expose_handoff_slot(self, handoff_slot)", "pass"),
    ),
    Bug(
        "handler-misses-earlier-interrupt",
        "interrupts/quick",
        "interrupt_handler_runs_once",
        Edit(CURRENT_TASK, "if worker.is_interrupted():", "if False:"),
    ),
    Bug(
        "block-exit-ignores-running-handler",
        "interrupts/shutdown-now",
        "interrupt_handler_runs_once",
        Edit(CURRENT_TASK, "lambda: self._has_returned", "lambda: True"),
    ),
    Bug(
        "deferral-is-ignored",
        "interrupts/run-timeout-blocks",
        "deferred_interrupt_arrives_later",
        Edit(WORKER, "not self.interrupt_deferral_depth and self.is_interrupted()", "self.is_interrupted()"),
    ),
    Bug(
        "remaining-timeout-ignores-group",
        "interrupts/group-timeout",
        "remaining_timeout_is_exact",
        Edit(SUPERVISOR, "None if group is None else group._deadline", "None"),
    ),
    Bug(
        "with-block-swallows-interrupt",
        "with-block/interrupted",
        "with_block_reports_dropped_tasks",
        Edit(
            EXECUTOR,
            "self.shutdown(wait=True)\n            raise",
            "self.shutdown(wait=True)\n            pass",
        ),
    ),
    Bug(
        "foreign-interrupt-stops-pool",
        "with-block/reraises",
        "foreign_interrupt_keeps_queue",
        Edit(EXECUTOR, "and not isinstance(error, Exception):", "and True:"),
    ),
]
