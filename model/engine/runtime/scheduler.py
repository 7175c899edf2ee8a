"""The options at each scheduling decision, with the virtual clock and the budgets that limit them."""

from __future__ import annotations

from operator import attrgetter

from ...reporting.schedule import ChoiceKind, SchedulingChoice
from .bounds import Bounds
from .threads import QUIESCENCE, SLEEP, LogicalThread

EPOCH = 1000.0  # the initial virtual time, nonzero so that no code mistakes a reading for "unset"
END = SchedulingChoice(ChoiceKind.END)
_LAST_RUN_TICK = attrgetter("last_run_tick")


class Scheduler:
    """Enumerates the options of one execution. A strategy selects among them."""

    __slots__ = ("_has_budgets", "budgets", "now", "preemptions_left", "threads")

    def __init__(self, threads: list[LogicalThread], bounds: Bounds) -> None:
        self.threads = threads
        self.now = EPOCH
        self.preemptions_left = bounds.preemptions
        self.budgets = bounds.get_budgets()  # the remaining choices of each bounded kind
        self._has_budgets = any(self.budgets.values())

    def get_runnable(self, excluded: LogicalThread | None = None) -> list[LogicalThread]:
        """Return the runnable threads, least recently run first."""
        now = self.now
        threads = [t for t in self.threads if t is not excluded and not t.finished and t.can_run(now)]
        if len(threads) > 1:
            threads.sort(key=_LAST_RUN_TICK)
        return threads

    def get_options_while_running(self, current: LogicalThread | None) -> list[SchedulingChoice]:
        """Return the option to continue `current`, followed by those that preempt it."""
        assert current is not None
        if not self.preemptions_left:
            return [current.run_option]
        options = [current.run_option, *[thread.preempt_option for thread in self.get_runnable(current)]]
        return options + self._get_wakeup_options(True, True) if self._has_budgets else options

    def get_options_when_stopped(self, _: LogicalThread | None) -> list[SchedulingChoice]:
        """Return the options after a thread blocks or ends. Always taking the first starves no thread."""
        threads = self.get_runnable()
        if not threads:
            waiting = [thread for thread in self.threads if thread.wait]
            if not waiting:
                return [END]
            threads = [thread for thread in waiting if thread.wait and thread.wait.on is QUIESCENCE]
        options = [thread.run_option for thread in threads]
        expiring = []
        if not options:
            if any(t.keeps_clock_running and not t.finished for t in self.threads):
                options = self.get_elapse_options()
                expiring = [option.target for option in options]
            options = options or [END]
        if self._has_budgets and (wakeups := self._get_wakeup_options(False, options[0] is not END)):
            options += [o for o in wakeups if o.target not in expiring or o.kind >= ChoiceKind.INTERRUPT]
        return options

    def get_elapse_options(self) -> list[SchedulingChoice]:
        """Return the options that advance the clock to the earliest deadline."""
        deadlines = {t.index: t.wait.deadline for t in self.threads if t.wait and t.wait.deadline is not None}
        earliest = min(deadlines.values(), default=None)
        return [
            SchedulingChoice(ChoiceKind.ELAPSE, index) for index in deadlines if deadlines[index] == earliest
        ]

    def advance_clock(self, target: LogicalThread) -> None:
        """Advance to the deadline of `target`. A thread with no deadline is polling the clock."""
        deadline = target.wait and target.wait.deadline
        self.now = max(self.now, deadline) if deadline else self.now + max(0.001, (self.now - EPOCH) / 4)

    def _get_wakeup_options(self, preempts: bool, allow_timeouts: bool) -> list[SchedulingChoice]:
        """Return the options that wake a blocked thread and count against a budget."""
        options = []
        for thread in self.threads:
            wait = thread.wait
            if wait is None or (wait.deadline is None and not thread.on_signal):
                continue
            if wait.on is QUIESCENCE or thread.can_run(self.now):
                continue
            if allow_timeouts and wait.deadline is not None:
                # An early wake-up must not make any other wait expire: that takes a TIMEOUT.
                if wait.on is SLEEP and self.budgets[ChoiceKind.EARLY_WAKEUP] and self._expires_next(thread):
                    options.append(SchedulingChoice(ChoiceKind.EARLY_WAKEUP, thread.index, preempts))
                elif self.budgets[ChoiceKind.TIMEOUT]:
                    options.append(SchedulingChoice(ChoiceKind.TIMEOUT, thread.index, preempts))
            if (signal := thread.on_signal) and signal.scope is None and self.budgets[signal.kind]:
                options.append(SchedulingChoice(signal.kind, thread.index, preempts))
        return options

    def _expires_next(self, sleeper: LogicalThread) -> bool:
        earliest = [self.threads[option.target] for option in self.get_elapse_options()]
        return sleeper in earliest and all(thread.wait and thread.wait.on is SLEEP for thread in earliest)
