"""Faults that admission and the recovery from an aborted call have had, each put back."""

from checker.seeding import Bug, Edit

_PROPERTY = "edge_case_has_documented_result"

BUGS = [
    Bug(
        "bounded-pool-grows-beside-idle-worker",
        "handshake/reuse-idle-workers-behind-bounded-backlog",
        _PROPERTY,
        Edit(
            "core._pool_core",
            "if is_growing and self.queue.capacity is not None and self._try_handoff(task):",
            "if False:",
        ),
    ),
    Bug(
        "aborted-recovery-is-not-repeated",
        "handshake/raise-in-handler-during-invalid-resize",
        _PROPERTY,
        Edit(
            "core._pool_core",
            "call_with_retry_on_interrupt(self._recover_once, task)",
            "self._recover_once(task)",
        ),
    ),
    Bug(
        "failed-prestart-relies-on-recovery",
        "handshake/interrupt-failed-prestart-with-backlog",
        _PROPERTY,
        Edit(
            "core._pool_core",
            "finally:\n                self.reconcile_state()\n        except ThreadStartError as failure:",
            "finally:\n                pass\n        except ThreadStartError as failure:\n"
            "            call_recovery(failure, self.recover)",
        ),
    ),
]
