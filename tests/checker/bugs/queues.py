"""Races in the standalone queues and in `Future`, which only the linearizability scenarios can see."""

from checker.seeding import Bug, Edit

BLOCKING, ITEMS, SYNCHRONOUS = "queues._blocking", "queues._item_storage", "queues._synchronous"

BUGS = [
    Bug(
        "bounded-offer-skips-the-lock",
        "linearizable/array-pairs",
        "linearizable",
        Edit(ITEMS, "return self.call_locked(self._insert_last, item)", "return self._insert_last(item)"),
    ),
    Bug(
        "consumer-requests-wakeup-after-polling",
        "linearizable/linked-waiters",
        "linearizable",
        Edit(
            BLOCKING,
            "self._consumer_wakeup_request = [True]\n            entry = extract()",
            "entry = extract()\n            self._consumer_wakeup_request = [True]",
        ),
    ),
    Bug(
        "clear-wakes-no-producer",
        "linearizable/array-waiters",
        "linearizable",
        Edit(BLOCKING, "self._call_and_wake_waiters(self._storage.clear)", "self._storage.clear()"),
    ),
    Bug(
        "poll-raises-after-losing-the-last-item",
        "linearizable/linked-pairs",
        "linearizable",
        Edit(ITEMS, "else None\n        except IndexError", "else None\n        except KeyError"),
    ),
    Bug(
        "remaining-capacity-is-a-torn-read",
        "linearizable/deque-overlaps",
        "linearizable",
        Edit(
            BLOCKING,
            "self._storage.call_locked(_compute_remaining_capacity, self)",
            "_compute_remaining_capacity(self)",
        ),
    ),
    Bug(
        "transfer-overwrites-a-timeout",
        "linearizable/synchronous-waiters",
        "linearizable",
        Edit(
            SYNCHRONOUS,
            "if partner.match.setdefault(0, offered) is offered:",
            "if not partner.match and partner.match.update({0: offered}) is None:",
        ),
    ),
    Bug(
        "delayed-item-is-removed-unlocked",
        "linearizable/delay-due-times",
        "linearizable",
        Edit(ITEMS, "return self.call_locked(_pop_if_due, self.values)", "return _pop_if_due(self.values)"),
    ),
    Bug(
        "two-threads-set-the-result",
        "linearizable/future-overlaps",
        "linearizable",
        Edit(
            "task._future",
            'self.__dict__.setdefault("_set_to", outcome) is not outcome',
            "self.done()",
        ),
    ),
]
