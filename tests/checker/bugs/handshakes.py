"""A bug for each handshake program and each race with a notified worker, named after its scenario."""

from checker.seeding import Bug, Edit


def _create_bug(program, edit, caught_by="edge_case_has_documented_result"):
    return Bug(program.partition("+")[0], f"handshake/{program}", caught_by, edit)


BUGS = [
    _create_bug(
        "see-running-against-cancel",
        Edit(
            "task._future",
            "if state == RUNNING and self._claim is None:\n"
            "                self._try_claim(WORKER_CLAIM)\n            claim = self._claim",
            "claim = self._claim",
        ),
    ),
    _create_bug(
        "add-callback-as-task-ends+finish",
        Edit(
            "core._worker",
            "task._task_state = FINISHING\n                    if task._needs_slow_path:",
            "needs_slow_path = task._needs_slow_path\n"
            "                    task._task_state = FINISHING\n                    if needs_slow_path:",
        ),
    ),
    _create_bug(
        "wait-beside-blocking-callback",
        Edit(
            "core._worker",
            "task._wake_waiters()\n                            task._run_callbacks()",
            "task._run_callbacks()\n                            task._wake_waiters()",
        ),
    ),
    _create_bug(
        "begin-two-standard-waits",
        Edit(
            "task._stdlib_adapter",
            'waiters = future.__dict__.setdefault("_standard_waiters", waiters)',
            "waiters = future._standard_waiters = waiters",
        ),
    ),
    _create_bug(
        "repeat-standard-wait+cancel",
        Edit(
            "task._future",
            "if self._standard_waiters is not None:\n            _stdlib_adapter.note_claim(self)\n"
            "        return winner is claim",
            "return winner is claim",
        ),
    ),
    _create_bug(
        "yield-each-future-once",
        Edit(
            "task._stdlib_adapter",
            "if not self.is_streaming:\n            return list(futures)\n"
            "        return [future for future in futures if self in future._waiters]",
            "return list(futures)",
        ),
    ),
    _create_bug(
        "complete-as-another-is-yielded",
        Edit(
            "task._stdlib_adapter",
            "futures: dict[Any, None] = dict.fromkeys([finished.popleft()() for _ in range(len(finished))])",
            "futures: dict[Any, None] = dict.fromkeys([reference() for reference in list(finished)])\n"
            "        finished.clear()",
        ),
    ),
    _create_bug("offer-against-cancel", Edit("core._rejection", "core.remove_from_queue(task)", "pass")),
    _create_bug(
        "offer-twice",
        Edit(
            "task._future",
            "return (self._rejections or []).pop()",
            "return [(self._rejections or [])[0], (self._rejections or []).clear()][0]",
        ),
    ),
    _create_bug(
        "offer-awaited-task",
        Edit(
            "core._rejection",
            "core.remove_from_queue(task)\n        elif is_accepted and core.nested_waits.by_worker:\n"
            "            core.nested_waits.wake_if_starved()",
            "core.remove_from_queue(task)",
        ),
    ),
    _create_bug(
        "free-queue-slot-before-running",
        Edit(
            "task._future",
            "self._leave_queue()\n            self._runner = self._run_in_detached_frame()\n"
            "            claim.task_state = next(self._runner)",
            "self._runner = self._run_in_detached_frame()\n"
            "            claim.task_state = next(self._runner)\n            self._leave_queue()",
        ),
    ),
    _create_bug(
        "submit-against-view-shutdown+plain",
        Edit(
            "executor._view",
            "task_set.is_closed = True\n        if cancel_futures:\n"
            "            task_set.cancel_pending(core.create_shutdown_claim())",
            "if cancel_futures:\n            task_set.cancel_pending(core.create_shutdown_claim())\n"
            "        task_set.is_closed = True",
        ),
    ),
    _create_bug(
        "cancel-against-grant", Edit("features._permit_queue", "core.remove_from_queue(task)", "pass")
    ),
    _create_bug(
        "join-key-as-it-is-released",
        Edit(
            "features._permit_queue",
            "self._grant(ticket)",
            "self._cursor = link\n                self._grant(ticket)",
        ),
    ),
    _create_bug(
        "release-two-permits",
        Edit(
            "features._permit_queue",
            "_SameTableKey(self.table_key)",
            "self.table_key",
        ),
    ),
    _create_bug(
        "take-two-tokens",
        Edit(
            "features._permit_queue",
            "link = link[1].setdefault(0, proposed)",
            "link = link[1].get(0) or link[1].update({0: proposed}) or proposed",
        ),
    ),
    _create_bug(
        "submit-as-token-is-taken",
        Edit(
            "features._permit_queue",
            "self._bucket.take_token()\n            ticket.has_started = True\n"
            "            self._unstarted_holders.pop(ticket, None)",
            "ticket.has_started = True\n            self._unstarted_holders.pop(ticket, None)\n"
            "            self._bucket.take_token()",
        ),
    ),
    _create_bug(
        "end-last-held-task+cancel",
        Edit(
            "core._pool_core",
            "wake_all(self.quiescence_waiters)\n                self._try_terminate()",
            "pass\n                self._try_terminate()",
        ),
    ),
    _create_bug(
        "test-idle-as-token-arrives",
        Edit(
            "core._lifecycle_waits",
            "not (core.queue.reserved or core.queue.entries)",
            "not (core.queue.entries or core.queue.reserved)",
        ),
    ),
    _create_bug(
        "run-on-caller-against-shutdown",
        Edit(
            "features._task_supervisor",
            "core.termination_blockers[self] = (\n                None\n            )\n"
            "            if core.get_run_state() != RUNNING:\n"
            "                error = create_submit_error(core, SHUT_DOWN)\n"
            "                complete_tasks([(task, TaskClaim(FAILED, core.rejected, error,"
            " logs_error=True))])\n                return False",
            "if core.get_run_state() != RUNNING:\n"
            "                error = create_submit_error(core, SHUT_DOWN)\n"
            "                complete_tasks([(task, TaskClaim(FAILED, core.rejected, error,"
            " logs_error=True))])\n                return False\n"
            "            core.termination_blockers[self] = (\n                None\n            )",
        ),
    ),
    _create_bug(
        "schedule-two-deadlines",
        Edit(
            "features._deadline_timer",
            "self._new_deadlines.pop(deadline, None)\n"
            "                heappush(heap, (due_time, next(sequence_numbers), deadline))",
            "heappush(heap, (due_time, next(sequence_numbers), deadline))\n"
            "            self._new_deadlines.clear()",
        ),
    ),
    _create_bug(
        "read-result-as-run-expires",
        Edit(
            "task._future",
            "error = self._store_exception(error)\n        if self._claim is WORKER_CLAIM:\n"
            "            self._claim = TaskClaim(FAILED, None, error)",
            "if self._claim is WORKER_CLAIM:\n            self._claim = TaskClaim(FAILED)\n"
            "            self._store_exception(error)",
        ),
    ),
    _create_bug(
        "raise-as-run-expires",
        Edit(
            "features._task_supervisor",
            "if winner.setdefault(0, None) is None or",
            "if 0 not in winner or",
        ),
    ),
    _create_bug(
        "bind-limiter-twice",
        Edit(
            "features._limiter",
            "if (self._pool.get(0) or self._pool.setdefault(0, weakref.ref(pool)))() is not pool:",
            "if (self._pool.get(0) or self._pool.update({0: weakref.ref(pool)}) or"
            " self._pool[0])() is not pool:",
        ),
    ),
    _create_bug(
        "start-at-rate-beside-running-task",
        Edit(
            "features._permit_queue",
            "self._unstarted_holders.pop(ticket, None)\n            self.grant_permits()",
            "self.grant_permits()\n            self._unstarted_holders.pop(ticket, None)",
        ),
    ),
    _create_bug(
        "release-key-before-blocking-callback",
        Edit("core._worker", "if task._has_completion_hooks and entries:", "if False:"),
    ),
    _create_bug(
        "expire-in-queue-against+start",
        Edit(
            "features._task_supervisor",
            "if not task._try_claim(claim):",
            "if not task._is_unstarted() or not [task._try_claim(claim)]:",
        ),
    ),
    _create_bug(
        "terminate-as-timer-starts",
        Edit("features._deadline_timer", "self._core.termination_waiters[self] = self._parker", "pass"),
    ),
    _create_bug(
        "fill-last-slot+fifo-key",
        Edit(
            "queues._storage",
            "capacity = self.capacity\n"
            "        if capacity is not None and self._count_queue_slots() >= capacity:\n"
            "            return False",
            "capacity = self.capacity\n        capacity = None",
        ),
    ),
    _create_bug(
        "poll-on-two-workers+custom",
        Edit(
            "queues._adapter",
            "is_claimed = self.unclaimed.pop(task, False)",
            "is_claimed = task in self.unclaimed\n        self.unclaimed.pop(task, None)",
        ),
    ),
    _create_bug(
        "offer-against-poll+custom",
        Edit(
            "queues._adapter",
            "return not self._try_claim(task)\n        self._record(task)",
            "return not self._try_claim(task)\n        pass",
        ),
    ),
    _create_bug(
        "offer-against-stop+priority",
        Edit(
            "core._pool_core",
            "rejection = self._ensure_workers() if self.get_run_state() == RUNNING else SHUT_DOWN",
            "rejection = self._ensure_workers() if self.get_run_state() != SHUTDOWN else SHUT_DOWN",
        ),
    ),
    _create_bug(
        "count-task-that-enters-queue+fifo",
        Edit(
            "core._stats",
            "queued_count = len(core.queue.reserved) + len(core.queue.entries) +"
            " len(core.list_handed_off_tasks())",
            "queued_count = len(core.queue.entries) + len(core.queue.reserved) +"
            " len(core.list_handed_off_tasks())",
        ),
    ),
    _create_bug(
        "count-moving-task-once",
        Edit(
            "queues._storage",
            "return self.call_locked(QueueStorage._count_queue_slots, self)",
            "return self._count_queue_slots()",
        ),
    ),
    _create_bug(
        "stop-as-task-enters-queue+fifo",
        Edit(
            "queues._storage",
            "self.entries[entry] = None\n        self.reserved.pop(entry, None)",
            "self.reserved.pop(entry, None)\n        self.entries[entry] = None",
        ),
    ),
    _create_bug(
        "overtake-submitter-without-permit",
        Edit("core._capacity_waiters", "if rejection is FULL and task._supervisor is not None:", "if False:"),
    ),
    _create_bug(
        "expire-while-blocked", Edit("features._task_supervisor", "self.was_rejected = True", "pass")
    ),
    _create_bug(
        "wait-for-rate-without-queue",
        Edit(
            "features._permit_queue",
            "self.grant_permits()\n        wake_all(self._core.queue.not_full_waiters)",
            "self.grant_permits()",
        ),
    ),
    _create_bug(
        "discard-held-task",
        Edit(
            "core._rejection",
            "task = core.queue.peek_oldest() or next(iter(dict(core.queue.reserved)), None)",
            "task = core.queue.peek_oldest() or None",
        ),
    ),
    _create_bug(
        "discard-oldest-against-shutdown",
        Edit(
            "executor._policies",
            "while not pool.offer(task) and pool.rejection(task).reason is Reason.FULL and not task.done():",
            "is_full = pool.rejection(task).reason is Reason.FULL\n"
            "        while not pool.offer(task) and is_full and not task.done():",
        ),
    ),
    _create_bug(
        "drain-work-queue-against-poll",
        Edit(
            "base._parking",
            "except RuntimeError as error:\n            if raised_by_handler(error):",
            "except RuntimeError as error:\n            if True:",
        ),
    ),
    _create_bug(
        "interrupt-rendezvous",
        Edit(
            "queues._synchronous",
            "finish_transfer()\n            if not (node.match[0] and isinstance(error, Interrupted)):",
            "is_transferred = node.match.get(0) and isinstance(error, Interrupted)\n"
            "            finish_transfer()\n            if not is_transferred:",
        ),
    ),
    _create_bug(
        "run-task-that-custom-queue-lost",
        Edit(
            "queues._adapter",
            "if task is None and not (self.is_delay_queue and _call_with_fallback(self.queue.__len__, int)):",
            "if False:",
        ),
        "reaches_quiescence",
    ),
    _create_bug(
        "terminate-while-input-blocks",
        Edit("features._imap_consumer", "if self.blocking_input:", "if False:"),
    ),
    _create_bug(
        "stream-as-capacity-frees+pool",
        Edit(
            "features._imap_consumer",
            "register_waiter(core, state, parker)\n            rejection = scheduler.add_task()",
            "rejection = scheduler.add_task()\n            register_waiter(core, state, parker)",
        ),
    ),
    _create_bug(
        "read-into-full-pool+view",
        Edit("features._imap_item_scheduler", "wake_all(self.state.consumer_waiters)", "pass"),
        "no_unexpected_error",
    ),
    _create_bug(
        "raise-in-blocking-input",
        Edit(
            "features._imap_consumer",
            "self.read_limit = index + (\n"
            "                        self.window_size or 2 * max(batch_size, state.get_parallelism())\n"
            "                    )\n                    if blocking_input:\n"
            "                        wake_all(self.reader_waiters)",
            "if blocking_input:\n                        wake_all(self.reader_waiters)\n"
            "                    self.read_limit = index + (\n"
            "                        self.window_size or 2 * max(batch_size, state.get_parallelism())\n"
            "                    )",
        ),
    ),
    _create_bug(
        "yield-before-next-item-ends+pool",
        Edit(
            "features._imap_scheduler",
            "results[index] = result\n                if index == state.awaited_index:\n"
            "                    wake_all(state.consumer_waiters)",
            "is_awaited = index == state.awaited_index\n                results[index] = result\n"
            "                if is_awaited:\n                    wake_all(state.consumer_waiters)",
        ),
        "no_unexpected_error",
    ),
    _create_bug(
        "stop-full-pool-under-stream+view",
        Edit(
            "features._imap_item_scheduler",
            "self.blocked_task = task\n            self._cancel_blocked_task_if_halted()",
            "self.blocked_task = task",
        ),
    ),
    _create_bug(
        "close-stream-against-reader+view",
        Edit("features._imap_item_scheduler", "if state.is_closed:", "if False:"),
    ),
    _create_bug(
        "consume-blocking-input-in-task+pool",
        Edit("features._imap_consumer", "if self.is_nested:", "if False:"),
        "no_unexpected_error",
    ),
    _create_bug(
        "drain-stream-after-shutdown", Edit("features._imap_consumer", "if not is_idle:", "if False:")
    ),
    _create_bug(
        "yield-result-before-later-error+pool",
        Edit(
            "features._imap_consumer",
            "is_idle = not state.unfinished_tasks\n        if index in state.results:\n"
            "            return _CONTINUE",
            "if index in state.results:\n            return _CONTINUE\n"
            "        is_idle = not state.unfinished_tasks",
        ),
    ),
    _create_bug(
        "close-stream-with-running-item+pool",
        Edit(
            "features._imap_consumer",
            "self._unregister_waiters()\n        wake_all(self.reader_waiters)",
            "self._unregister_waiters()\n        pass",
        ),
    ),
    _create_bug(
        "read-item-while-another-is-submitted",
        Edit("features._imap_item_scheduler", "self.blocked_task = task", "pass"),
        "no_unexpected_error",
    ),
    _create_bug(
        "wait-for-capacity-behind-loop+admitted",
        Edit(
            "features._loop_callbacks",
            "self.is_drain_scheduled = True\n            self.loop.call_soon_threadsafe(self._drain)",
            "self.loop.call_soon_threadsafe(self._drain)\n            self.is_drain_scheduled = True",
        ),
    ),
    _create_bug("cancel-coroutine-of-starting-task", Edit("features._asyncio", "task.interrupt()", "pass")),
    _create_bug("wait-for-capacity-behind-stalled-loop", Edit("features._asyncio", "unpark(waiter)", "pass")),
    _create_bug(
        "interrupt-overdue-periodic-task+interrupt",
        Edit(
            "scheduled._futures",
            "self.cancel()\n        execution = self._execution",
            "execution = self._execution\n        self.cancel()",
        ),
    ),
    _create_bug(
        "end-periodic-task-as-it-returns+cancel_futures",
        Edit(
            "scheduled._executor",
            "if cancel_futures:\n                self._keeps_periodic = False\n"
            "            self._core.shut_down(SHUTDOWN, cancel=cancel_futures)\n"
            "            self._cancel_on_shutdown()",
            "self._core.shut_down(SHUTDOWN, cancel=cancel_futures)\n"
            "            self._cancel_on_shutdown()\n            if cancel_futures:\n"
            "                self._keeps_periodic = False",
        ),
    ),
    _create_bug(
        "shut-down-before-keyed-timer-is-due",
        Edit(
            "core._pool_core",
            "return reserved + self.queue.list_unexpired()",
            "return self.queue.list_unexpired()",
        ),
    ),
    _create_bug(
        "stop-keeping-against-shutdown+delayed",
        Edit(
            "scheduled._executor",
            'self._keeps_delayed = _validation.validate_bool("keep_delayed_after_shutdown", keep)\n'
            "        call_with_retry_on_interrupt(self._cancel_on_shutdown)",
            "is_shut_down = self.is_shutdown()\n        self._keeps_delayed ="
            ' _validation.validate_bool("keep_delayed_after_shutdown", keep)\n'
            "        if is_shut_down:\n"
            "            call_with_retry_on_interrupt(self._cancel_on_shutdown)",
        ),
    ),
    _create_bug(
        "retire-last-other-worker", Edit("core._pool_core", "if self.nested_waits.by_worker:", "if False:")
    ),
    _create_bug(
        "free-capacity-by-helping",
        Edit("core._nested_waits", "wake_first(self.core.queue.not_full_waiters)", "pass"),
    ),
    _create_bug(
        "help-on-two-workers+head",
        Edit(
            "queues._storage",
            "return self.entries.pop(entry, True) is None",
            "is_present = entry in self.entries\n            self.entries.pop(entry, None)\n"
            "            return is_present",
        ),
    ),
    _create_bug(
        "close-cycle-when-task-is-due",
        Edit(
            "features._task_supervisor",
            "self.core.nested_waits.wake_for_cycle_check(self.list_permit_holders())",
            "pass",
        ),
    ),
    _create_bug(
        "submit-to-waiting-group",
        Edit("features._task_supervisor", "self.options.group._on_task_admitted()", "pass"),
    ),
    _create_bug(
        "submit-against-group-cancel",
        Edit(
            "features._task_group",
            "apply_options(options, task)\n            if self._is_cancelled:\n"
            "                raise self._create_cancelled_error()",
            "if self._is_cancelled:\n                raise self._create_cancelled_error()\n"
            "            apply_options(options, task)",
        ),
    ),
    _create_bug(
        "cancel-group-with-backlog+failure",
        Edit(
            "features._task_group",
            "if not self._is_cancelled:\n            self.cancel()",
            "if not self._is_cancelled:\n            pass",
        ),
    ),
    _create_bug(
        "stop-bulk-call-with-backlog",
        Edit(
            "features._bulk_submit",
            "_cancel_all(futures)\n    for future in futures:\n        future.interrupt()",
            "for future in futures:\n        future.interrupt()\n    _cancel_all(futures)",
        ),
    ),
    _create_bug(
        "interrupt-twice",
        Edit(
            "features._current_task",
            "if self._owner.setdefault(0, token) is token:",
            "if 0 not in self._owner and not self._owner.update({0: token}):",
        ),
    ),
    _create_bug(
        "interrupt-as-block-exits",
        Edit(
            "features._current_task",
            "if self._owner.setdefault(0, None) is not None:",
            "if self._owner.get(0) is not None:",
        ),
    ),
    _create_bug(
        "unblock-group-task-by-handler",
        Edit("features._current_task", "task._has_run_interrupt_handler = True", "pass"),
    ),
    _create_bug(
        "release-key-while-helping", Edit("core._worker", "if self.core.queue.entries:", "if False:")
    ),
    _create_bug(
        "steal-from-idle-worker",
        Edit(
            "core._pool_core",
            "self.stealable_slots[worker] = handoff_slot\n        self.wake_parked_worker()",
            "self.wake_parked_worker()\n        self.stealable_slots[worker] = handoff_slot",
        ),
    ),
    _create_bug("steal-two-tasks", Edit("core._worker", "core.wake_parked_worker()", "pass")),
    _create_bug(
        "steal-as-initializer-returns",
        Edit(
            "core._worker",
            "if is_stealable and handoff_slot.setdefault(1, self) is not self:",
            "if is_stealable and 1 in handoff_slot:",
        ),
    ),
    _create_bug(
        "hand-off-against-cancel+new",
        Edit(
            "core._pool_core",
            "self.cancels_pending_tasks = True\n"
            "                handed_off_tasks = dict.fromkeys(self.list_handed_off_tasks())",
            "handed_off_tasks = dict.fromkeys(self.list_handed_off_tasks())\n"
            "                self.cancels_pending_tasks = True",
        ),
    ),
    _create_bug(
        "fail-context-against-submit",
        Edit(
            "core._worker",
            "task = None if handoff_slot is None else handoff_slot.setdefault(0, EXIT)",
            "task = None if handoff_slot is None else handoff_slot.get(0)",
        ),
    ),
    _create_bug(
        "fail-context-beside-waiter",
        Edit(
            "core._pool_core",
            "self._try_handoff(POLL_QUEUE)\n        self.nested_waits.wake_if_starved()",
            "self._try_handoff(POLL_QUEUE)\n        pass",
        ),
    ),
    _create_bug(
        "fail-initializer-against-submit",
        Edit(
            "core._pool_core",
            "self.initializer_error = cause\n"
            "        self.control.update(partial(_advance_run_state, SHUTDOWN))",
            "self.control.update(partial(_advance_run_state, SHUTDOWN))\n"
            "        self.initializer_error = cause",
        ),
    ),
    _create_bug(
        "count-task-before-its-result",
        Edit(
            "core._worker",
            "self.failed += 1\n                        task._report_exception()",
            "task._task_state = outcome\n                        self.failed += 1",
        ),
    ),
    _create_bug(
        "steal-on-two-workers",
        Edit(
            "core._worker",
            "_, handoff_slot = self.core.stealable_slots.popitem()",
            "_, handoff_slot = [next(iter(self.core.stealable_slots.items())),"
            " self.core.stealable_slots.clear()][0]",
        ),
    ),
    _create_bug(
        "change-three-settings",
        Edit(
            "executor._thread_pool_executor",
            "self._update_config(lambda state: _config.with_keep_alive(state, keep_alive,"
            " state.core_timeout))",
            "core_timeout = self.allow_core_timeout\n"
            "        self._update_config(lambda state: _config.with_keep_alive(state, keep_alive,"
            " core_timeout))",
        ),
    ),
    Bug(
        "notified-against-stop",
        "admit/notified-against-stop",
        "work_has_worker",
        Edit(
            "core._pool_core",
            "self.control.node.fast_path_mode >= GROWING if self.notified_worker",
            "True if self.notified_worker",
        ),
    ),
    Bug(
        "notified-worker-retires",
        "admit/notified-worker-retires",
        "work_has_worker",
        Edit(
            "core._pool_core",
            "self._remove_worker(worker)\n        self.reconcile_state()",
            "self._remove_worker(worker)\n        self._try_terminate()",
        ),
    ),
    Bug(
        "cancelled-task-is-admitted-without-its-supervisor",
        "handshake/submit-against-view-shutdown+plain",
        "edge_case_has_documented_result",
        Edit("task._future", "if self._claim is None else None", "if True else None"),
    ),
    Bug(
        "submitter-relies-on-an-uncounted-worker",
        "admit/notified-worker-retires",
        "refines_model",
        Edit("core._pool_core", "if self.notified_worker is worker:", "if False:"),
    ),
]
