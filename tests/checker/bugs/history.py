"""Mistakes that real pools have shipped, each put back in the nearest form that this pool allows."""

from checker.seeding import Bug, Edit

BUGS = [
    # The JDK's rule: a submitter that rolls back tries to terminate the pool, but does not check the queue.
    Bug(
        "stranded-task",
        "admit/first-worker",
        "work_has_worker",
        Edit(
            "core._pool_core",
            "return None\n            if (unbounded",
            "return None\n"
            "                if self.get_run_state() != RUNNING: return self._try_terminate() or "
            "SHUT_DOWN\n            if (unbounded",
        ),
    ),
    Bug(
        "JDK-6576792-resize-interrupts-its-caller",
        "workers/resize-from-a-task",
        "interrupt_is_task_local",
        Edit(
            "core._pool_core",
            "self.control.update(change)\n",
            "self.control.update(change); [worker.task.interrupt() for worker in self.get_workers() if "
            "worker.task]\n",
        ),
    ),
    Bug(
        "JDK-6523756-starting-worker-misses-the-interrupt",
        "future/stop-while-starting",
        "interrupt_arrives",
        Edit("core._worker", " or decode_run_state(self.core.control.read().ctl) >= STOP", ""),
        Edit(
            "core._pool_core",
            "            if cancel:\n",
            "            [w.task.interrupt() for w in self.control.read().workers if w.task and target == "
            "STOP]\n            if cancel:\n",
        ),
    ),
    Bug(
        "JDK-6458662-timeouts-undershoot-core",
        "workers/time-out-together",
        "keeps_core",
        Edit("core._worker", "with core.retirement_lock:", "if True:"),
    ),
    Bug(
        "JDK-6450200-killed-worker-is-not-replaced",
        "workers/task-fails",
        "keeps_core",
        Edit("core._worker", "nested_task = None\n                return True", "return not self.failed"),
    ),
    Bug(
        "JDK-7091003-core-zero-starts-no-worker",
        "queue/delay-no-core",
        "work_has_worker",
        Edit("core._ctl", "max(core, 1)", "core"),
    ),
    Bug(
        "JDK-8022642-core-zero-spins",
        "timers/core-0",
        "reaches_quiescence",
        Edit(
            "core._worker",
            "timeout if expired else min_timeout(timeout, remaining)",
            "max(0, min_timeout(timeout, remaining))",
        ),
    ),
    Bug(
        "JDK-7132378-finished-before-its-value",
        "future/result",
        "worker_free_before_result",
        Edit(
            "core._worker",
            "task._result = task._fn(*task._args)\n",
            "value = task._fn(*task._args); task._task_state = SUCCEEDED; task._result = value\n",
        ),
    ),
    Bug(
        "JDK-6431315-waiter-hangs-after-shutdown-now",
        "busy/result+shutdown-now",
        "no_lost_task",
        Edit(
            "core._pool_core",
            "complete_batch(pending_tasks, claim, self.queue.remove_all)",
            "self.queue.remove_all(pending_tasks)",
        ),
    ),
    Bug(
        "JDK-8358601-queued-after-termination",
        "queue/delay-against-shutdown",
        "terminated_means_empty",
        Edit(
            "core._pool_core",
            "if self.get_run_state() == RUNNING else SHUT_DOWN\n        if rejection",
            "\n        if rejection",
        ),
    ),
    Bug(
        "JSR-166-last-worker-retires",
        "admit/worker-retires",
        "work_has_worker",
        Edit(
            "core._pool_core",
            "self._remove_worker(worker)\n        self.reconcile_state()",
            "self._remove_worker(worker)\n        self._try_terminate()",
        ),
        Edit(
            "core._pool_core",
            "is EXIT:\n                self.release_worker_slot(worker)",
            "is EXIT:\n                pass",
        ),
    ),
    Bug(
        "JSR-166-interrupt-reads-the-runner-too-early",
        "future/interrupt",
        "interrupt_arrives",
        Edit(
            "task._future",
            "        self._mark_interrupted()\n        if self._core is not None:\n"
            "            self._core.deliver_interrupt(self)\n",
            "        self._core.deliver_interrupt(self)\n        self._mark_interrupted()\n",
        ),
    ),
    Bug(
        "JSR-166-failed-start-is-not-rolled-back",
        "fails/start",
        "stats_match_state",
        Edit(
            "core._pool_core",
            "        if not started:\n            self.release_worker_slot(worker)",
            "        if not started:\n            pass",
        ),
    ),
    Bug(
        "gh-88354-idle-count-drifts",
        "admit/reuse",
        "work_conserving",
        Edit(
            "core._pool_core",
            "backlog - len(self.idle)",
            "backlog - sum(worker.completed for worker in self.get_workers())",
        ),
        Edit(
            "core._pool_core",
            "        if self.queue.is_delay_queue:\n            may_grow",
            "        if any(worker.completed for worker in state.workers): return False\n"
            "        if self.queue.is_delay_queue:\n            may_grow",
        ),
    ),
    Bug(
        "gh-87893-cancelled-futures-never-wake-wait",
        "future/wait-at-shutdown",
        "waiters_wake",
        Edit(
            "task._future",
            "if self._standard_waiters:",
            "if self._standard_waiters and not self.cancelled():",
        ),
    ),
    Bug(
        "gh-121649-shutdown-in-a-handler-deadlocks",
        "signal/submit-to-idle+stops",
        "waiters_wake",
        Edit(
            "core._pool_core",
            "if self._bypass_queue(task, state):",
            "with self.retirement_lock: bypassed = self._bypass_queue(task, state)\n"
            "                if bypassed:",
        ),
        Edit(
            "core._pool_core",
            "        try:\n            advance_and_cancel()",
            "        try:\n            with self.retirement_lock: advance_and_cancel()",
        ),
    ),
    Bug(
        "bpo-14406-wait-races-a-completion",
        "future/wait",
        "waiters_wake",
        Edit("task._stdlib_adapter", "if not self.is_unclaimed and", "if False and"),
    ),
    Bug(
        "failed-start-raises-but-the-task-runs",
        "fails/start-for-the-queue",
        "work_has_worker",
        Edit(
            "core._pool_core",
            "        removed = self.queue.remove(task)",
            '        if rejection is not SHUT_DOWN: raise rejection.create_error("")\n'
            "        removed = self.queue.remove(task)",
        ),
        Edit(
            "core._pool_core",
            "failure.__cause__)\n        except BaseException as error:",
            "failure.__cause__)\n        except KeyboardInterrupt as error:",
        ),
    ),
    Bug(
        "Elasticsearch-104580-neither-run-nor-rejected",
        "admit/against-shutdown",
        "terminated_means_empty",
        Edit("core._pool_core", "return rejection if removed else None", "return None"),
    ),
    Bug(
        "Elasticsearch-93443-queues-below-the-maximum",
        "admit/reuse",
        "work_conserving",
        Edit("core._ctl", "maximum if threads_first else max(core, 1)", "max(core, 1)"),
    ),
]
