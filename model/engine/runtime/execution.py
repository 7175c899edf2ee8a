"""One run of a program: what happens before, at and after each shared access.

Every call from instrumented code is one *tick*, and a tick has at most one decision, so a list of
(tick, option) pairs determines a run. A decision is made on the greenlet of the running thread, so
continuing that thread costs no switch.

A run is in one of three modes. While it *replays* a prefix of an earlier run, instrumented code only counts
ticks, except where that run switched threads or assigned an object id. While it *tracks*, it maintains the
state hash, calls the monitor and consults its strategy at each decision. Once the strategy has *pruned* it,
it ends or, if the program has `cleanup_ticks`, runs to completion untracked.
"""

from __future__ import annotations

import gc
import threading
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import partial
from typing import Any, NoReturn, TypeVar

from greenlet import getcurrent  # type: ignore[import-untyped,unused-ignore]

from ...reporting.schedule import ChoiceKind, SchedulingChoice
from .bounds import Bounds
from .errors import Abort, Deadlock, Livelock, Nondeterministic, ScenarioError
from .greenlets import GreenletPool, leak_current_greenlet, switch_greenlet
from .interfaces import InstrumentedProgram, Monitor
from .schedule_log import NEVER, Checkpoint, ScheduleLog, create_divergence_error
from .scheduler import END, Scheduler
from .spin_detection import IDLE_SPIN_COUNT, SPIN_COUNT, SpinDetector
from .state_hash import ALIVE, CLOCK, MONITOR, StateHasher
from .thread_locals import ThreadLocals, initialize_local
from .threads import LogicalThread, SourceLocation, Wait
from .trace_recorder import TraceRecorder, describe_threads

T = TypeVar("T")
Access = tuple[SourceLocation, int, int, bool]  # the site, thread index, memory location and is-write flag
OptionSource = Callable[[LogicalThread | None], list[SchedulingChoice]]
Strategy = Callable[["Execution", list[SchedulingChoice]], SchedulingChoice | None]  # None prunes the run

EXIT = SourceLocation("", 0, "end")
READ_CLOCK = "read the clock"
CACHE_SAMPLE_MASK = 15  # where there is only one option, the strategy still sees one state in 16
_TIME_SLICE_COUNT = 20  # the time slices in `Bounds.ticks`; a thread yields at the end of each
_MAX_ABORT_ATTEMPTS = 200  # a thread that catches this many Aborts is leaked


class _ActiveState(threading.local):
    """Per real thread, so that instrumented code on any other thread is not scheduled."""

    program: Any = None  # an InstrumentedProgram, which the layers above know by its concrete type
    run: Execution | None = None
    greenlets: GreenletPool
    entered_sites: set[SourceLocation] | None = None  # if set, collects the functions entered with no run


active = _ActiveState()


class Execution:
    """One run. At most one is open on a real thread, and it must be closed."""

    # More attributes than CPython stores inline, and every step reads several.
    __slots__ = (
        "__weakref__",
        "_abort_count",
        "_driver",
        "_gc_was_enabled",
        "_is_dirty",
        "_monitors_writes",
        "_prefix",
        "_script",
        "_slice_end",
        "_slice_ticks",
        "_spins",
        "_tick_limit",
        "closed",
        "current",
        "ended",
        "extras",
        "failure",
        "get_options",
        "hasher",
        "instance_dicts",
        "is_pruned",
        "is_too_long",
        "locals",
        "log",
        "loop_iterations",
        "monitor",
        "next_check_tick",
        "program",
        "schedule_log",
        "scheduler",
        "site",
        "state",
        "steps",
        "strategy",
        "suspend_thread",
        "threads",
        "tick",
        "trace",
        "tracking",
    )  # fmt: skip

    def __init__(self, bounds: Bounds, monitor: Monitor | None, strategy: Strategy) -> None:
        if active.program is None:
            raise ScenarioError("a run requires instrumented code; create it inside `with instrument(...)`")
        if active.run is not None and not active.run.closed:
            raise ScenarioError("another run is open on this thread; close it first")
        self.program: InstrumentedProgram = active.program
        self.monitor, self.strategy = monitor, strategy
        self.state: Hashable = monitor.initial if monitor else None
        self.threads: list[LogicalThread] = []
        self.current: LogicalThread | None = None  # None outside every logical thread
        self.scheduler = Scheduler(self.threads, bounds)
        self.hasher = StateHasher(self.threads, self.program.constants)
        self.schedule_log = ScheduleLog()
        self.locals = ThreadLocals()
        self.trace: TraceRecorder | None = None
        self.log: list[Access] | None = None
        self.extras: dict[object, Any] = {}  # per-run storage for the layers above
        self.instance_dicts: dict[int, tuple[object, Any]] = {}  # by id: the owner and the dictionary
        # Saves per-thread state of the interpreter before a switch, and returns a function that restores it.
        self.suspend_thread: Callable[[], Callable[[], object] | None] | None = None
        self.tick = self.steps = 0
        self.next_check_tick = NEVER  # before this tick, instrumented code only counts
        self.loop_iterations = 0  # of `while` loops, since the last switch
        self.site: SourceLocation | None = None  # of the latest decision
        self.get_options: OptionSource = self.scheduler.get_options_when_stopped  # of the latest decision
        self.failure: BaseException | None = None
        self.tracking = True
        self.closed: bool = False
        self.ended = self.is_pruned = False
        self.is_too_long = False  # past half of `bounds.ticks`, where only the fair option is offered
        self._monitors_writes = monitor is not None and type(monitor).on_write is not Monitor.on_write
        self._is_dirty = False  # whether the monitor has yet to see a write
        self._script = self.schedule_log.script
        self._prefix: tuple[StateHasher, Checkpoint] | None = None
        self._tick_limit = bounds.ticks
        self._slice_end = self._slice_ticks = bounds.ticks // _TIME_SLICE_COUNT
        self._spins = SpinDetector()
        self._driver: Any = getcurrent()
        self._abort_count = 0
        self._gc_was_enabled = gc.isenabled()
        gc.disable()  # the collector would run finalizers at points that differ between runs
        active.run = self
        self.program.before_run()

    # Life cycle

    def branch_from(self, earlier: Execution, checkpoint: Checkpoint, option: SchedulingChoice) -> None:
        """Replay `earlier` up to `checkpoint`, and take `option` there."""
        self.schedule_log.load_prefix(earlier.schedule_log, checkpoint, option)
        self._prefix = earlier.hasher, checkpoint
        self.hasher.replayed_ids = iter(earlier.hasher.assigned_ids)
        self.tracking = False

    def create_checkpoint(self) -> Checkpoint:
        """Return what a later run needs to branch at the current decision."""
        entry_count = self.schedule_log.count_entries_before(self.tick)
        return Checkpoint(self.tick, self.site, entry_count, self.hasher.save(), self.state)

    def start(self) -> None:
        """Make the first decision. Called by the driver."""
        self.next_check_tick = 0
        with suppress(Abort):
            self._decide(None, self.scheduler.get_options_when_stopped, required=True)

    def stop_tracking(self) -> None:
        """Run on without the state hash and the monitor. Only a thread that stops leads to a decision."""
        self.tracking = self._is_dirty = False
        # Only the slow path registers a `threading.local` of the checked program.
        self.next_check_tick = 0 if self.program.has_locals else self._slice_end

    def fail(self, error: BaseException) -> NoReturn:
        """End the run with `error`. Called by a logical thread."""
        if not self.closed:
            self.failure, self.ended = error, True
            self.switch(None)
        raise Abort

    def request_stop(self) -> None:
        """End the run at its next access. Any real thread may call this."""
        self._tick_limit = 0

    def close(self) -> None:
        """Abort the remaining threads, and release the run's greenlets and objects."""
        if self.closed:
            return
        self.tracking, self.closed = False, True
        self._script.clear()
        for thread in self.threads:
            if thread.greenlet is not None and thread.body is not None:
                self.tick = self.next_check_tick = self._abort_count = 0
                self.switch(thread)
            if thread.greenlet:
                active.greenlets.append(thread.greenlet)
            thread.greenlet = thread.body = None
        # When a real thread ends, greenlet may treat this reference as a leak and free its referent.
        self._driver = None
        self.next_check_tick = NEVER
        # Finalizers run now, when they cannot affect another run.
        self.hasher.objects.clear()
        self.extras.clear()
        self.instance_dicts.clear()
        self.program.after_run()
        if self._gc_was_enabled:
            gc.enable()

    # Threads

    def add_thread(self, name: str, body: Callable[[], object]) -> LogicalThread:
        """Create a thread, which takes no step until it is chosen."""
        index, current = len(self.threads), self.current
        self.threads.append(
            LogicalThread(index, name, body, hash((current.local_hash if current else 0, index)))
        )
        return self.threads[index]

    def run_thread(self, current: LogicalThread) -> None:
        """Run `current` to its end. Returns when its greenlet is reused for another thread."""
        try:
            self._run_body(current)
            self.tick += 1
            if self.tick >= self.next_check_tick and self.enter_scheduling_point(EXIT):
                self.record(EXIT, ALIVE + current.index, 1, reads=False)
            self.tick += 1
            self._notify_monitor(current)
            current.finished, current.body = True, None
            current.local_hash = 0  # its effects are all in the versions now
            self._decide(EXIT, self.scheduler.get_options_when_stopped, required=True)
            return
        except BaseException as error:
            if not self.closed:
                self.failure, self.ended = error, True
            elif current.body is None:
                return
        current.body = None
        self.switch(None)  # not in the handler, whose exception would keep the thread's objects alive

    def _run_body(self, current: LogicalThread) -> None:
        assert current.body is not None
        current.local_hash = current.initial_hash = hash((current.local_hash, 2))
        try:
            current.body()
        except BaseException as error:
            if self.closed:
                raise
            current.error = error
            if current.must_finish or type(error) is KeyboardInterrupt:
                self.fail(error)
        current.on_signal = None
        if self.closed:
            raise Abort

    def switch(self, target: LogicalThread | None, message: object = None) -> Any:
        """Resume `target`, or the driver if None. Returns the message with which the caller is resumed."""
        if self.current is None:
            self._driver = getcurrent()
        else:
            self.current.last_run_tick = self.tick
        self.current = target
        for local in self.locals.activate(None if target is None else target.index):
            if target is not None:
                self._call_untracked(initialize_local, local)
        if target is not None and not target.greenlet:
            target.greenlet = active.greenlets.acquire(_run_threads, self._driver)
        resume = self.suspend_thread and self.suspend_thread()
        message = switch_greenlet(self._driver if target is None else target.greenlet, message)
        if resume:
            resume()
        return message

    def call_unscheduled(self, function: Callable[..., T], *args: object) -> T:
        """Call `function` outside every logical thread, so that it takes no step."""
        current = self.current
        self.locals.activate(None)
        try:
            return self._call_untracked(function, *args)
        finally:
            if current is not None:
                self.locals.activate(current.index)

    def _call_untracked(self, function: Callable[..., T], *args: object) -> T:
        """Like `call_unscheduled`, but with the running thread's thread-locals."""
        saved = self.current, self.tick, self.next_check_tick
        self.current, self.next_check_tick = None, NEVER
        try:
            return function(*args)
        finally:
            self.current, self.tick, self.next_check_tick = saved

    def register_local(self, local: object) -> None:
        """Give each logical thread its own attributes of the `threading.local` `local`."""
        self._call_untracked(vars, local)  # CPython calls its `__init__` on this real thread's first use
        if self.locals.register(local):
            self._call_untracked(initialize_local, local)

    def _abort_thread(self, current: LogicalThread, *, blocked: bool) -> None:
        """Replace a step of `current` once the run is closed."""
        if self.tick < self.program.cleanup_ticks and not blocked:
            return
        self._abort_count += 1
        if self._abort_count <= _MAX_ABORT_ATTEMPTS:
            raise Abort
        leak_current_greenlet()
        current.greenlet = None
        while True:
            self.switch(None)

    # Scheduling points

    def enter_scheduling_point(self, site: SourceLocation, wait: Wait | None = None) -> bool:
        """Return when the running thread is scheduled to make the access at `site`, after `wait`.

        The result is whether the caller should record the access.
        """
        current = self.current
        if current is None:
            return False
        if not self.tracking and wait is None and self.skip_marker(site):
            return True
        if self.closed:
            self._abort_thread(current, blocked=wait is not None and not wait.ready())
            return False
        if self._is_dirty:
            self._notify_monitor(current)
        current.site = site if self.trace is None else self.trace.get_display_site(self.tick, site)
        if self.tick >= self._tick_limit:
            headline = f"the run has not ended after {self._tick_limit:,} ticks of fair scheduling"
            self.fail(Livelock(describe_threads(headline, self.threads, self.program)))
        within_call, current.in_library_call = site.coarse and current.in_library_call, site.coarse
        scheduler, current.wait = self.scheduler, wait
        try:
            if wait is not None and not current.can_run(scheduler.now):
                self._block(current, site, wait)
            elif self._script:
                self._decide(site, scheduler.get_options_while_running)
            elif current.atomic_depth:
                pass
            elif self.tick >= self._slice_end:
                self._slice_end = (self.tick // self._slice_ticks + 1) * self._slice_ticks
                self.next_check_tick = self.next_check_tick and self._slice_end
                self._yield_for_fairness(current, site, idle=self.tick > self._tick_limit // 4)
            elif self.loop_iterations >= SPIN_COUNT and (spins := self._spins.count(site, self.hasher.total)):
                self._yield_for_fairness(current, site, idle=spins > IDLE_SPIN_COUNT)
            # Preempting a thread before its first access is equivalent to not having started it.
            elif self.tracking and not within_call and current.local_hash != current.initial_hash:
                is_only_thread = len(self.threads) == 1
                if not is_only_thread and (
                    scheduler.preemptions_left or not current.local_hash & CACHE_SAMPLE_MASK
                ):
                    self._decide(site, scheduler.get_options_while_running)
        finally:
            current.wait = None
        return not self.is_pruned

    def skip_marker(self, site: SourceLocation) -> bool:
        """Consume the next scripted entry if it is a marker for this tick and `site`, as most entries are.

        The caller must then assign the object ids that the earlier run assigned here.
        """
        script = self._script
        if not script or script[-1] != (self.tick, site, None) or self.current is None:
            return False
        self.schedule_log.entries.append(script.pop())
        self.next_check_tick = script[-1][0]
        return True

    def _block(self, current: LogicalThread, site: SourceLocation, wait: Wait) -> None:
        while True:
            current.local_hash = hash((current.local_hash, site.number))
            self.hasher.add_access(hash((self.hasher.object_ids.get(id(wait.on)), None)), False)
            kind = self._decide(site, self.scheduler.get_options_when_stopped, required=True)
            if kind is not ChoiceKind.INTERRUPT and kind is not ChoiceKind.SIGNAL:
                return
            current.wait = None
            self._handle_signal(current, site)
            self.tick += 1
            self._notify_monitor(current)
            current.site, current.wait = site, wait

    def enter_back_edge(self, site: SourceLocation) -> None:
        """Count an iteration of a `while` loop, whose body may have no scheduling point."""
        self.loop_iterations += 1
        if self.closed or self._script or self.tick >= self._slice_end:
            self.enter_scheduling_point(site)

    def _yield_for_fairness(self, current: LogicalThread, site: SourceLocation, *, idle: bool) -> None:
        """Switch to the least recently run thread. If there is none and `idle` is set, advance the clock."""
        options = [thread.run_option for thread in self.scheduler.get_runnable(current)]
        if idle and not options and site.action == READ_CLOCK:
            options = [SchedulingChoice(ChoiceKind.ELAPSE, current.index)]
        elif idle and not options:
            options = self.scheduler.get_elapse_options()
        if options:
            self.hasher.commutes_with_nothing = True  # this switch does not subsume an earlier preemption
            self._decide(site, lambda _: options[:1])

    def check_signals(self, site: SourceLocation) -> None:
        """Offer to run the thread's signal handler, at a point where CPython may do so."""
        current = self.current
        if current and (signal := current.on_signal) and not current.atomic_depth:
            if (signal.scope is None or signal.scope()) and self.choose(site, signal.kind):
                self._handle_signal(current, site)

    def _handle_signal(self, current: LogicalThread, site: SourceLocation) -> None:
        assert current.on_signal is not None
        kind, handler, _ = current.on_signal
        self.record_event(site, "Ctrl-C" if kind is ChoiceKind.INTERRUPT else "signal handler")
        handler()

    # Decisions

    def choose(self, site: SourceLocation, kind: ChoiceKind, value_count: int = 0) -> int:
        """Decide whether an event of `kind` occurs, or select one of `value_count` values."""
        current = self.current
        if current is None or self.closed or not (value_count or self.scheduler.budgets[kind]):
            return 0
        self.tick += 1
        if self.tick < self.next_check_tick:
            return 0
        self._notify_monitor(current)
        current.site = site
        current.local_hash = hash((current.local_hash, site.number))
        targets = range(1, value_count) if value_count else [current.index]
        option = self._select_option(
            site, lambda _: [current.run_option, *map(partial(SchedulingChoice, kind), targets)], False
        )
        if option is None or option == current.run_option:
            return 0
        if option is END:
            self._finish(current)
        self._charge_budget(option)
        current.local_hash = hash((current.local_hash, option))
        return option.target if value_count else 1

    def _decide(
        self, site: SourceLocation | None, get_options: OptionSource, required: bool = False
    ) -> ChoiceKind | None:
        """Select an option and take it. Returns the kind of the option that resumes the caller."""
        current = self.current
        option = self._select_option(site, get_options, required)
        if option is None or (current is not None and option is current.run_option):
            return None
        if option.kind is ChoiceKind.END:
            self._finish(current)
            return None
        target = self.threads[option.target]
        self.scheduler.preemptions_left -= option.preempts
        if option.kind:  # anything but RUN
            self._charge_budget(option)
            if option.kind <= ChoiceKind.EARLY_WAKEUP:
                self.scheduler.advance_clock(target)
                self.hasher.write(CLOCK, hash(self.scheduler.now))
                if option.kind is not ChoiceKind.ELAPSE:  # which cannot occur while a thread is preempted
                    self.hasher.add_access(CLOCK, True)
        if target is current:
            return option.kind
        self._spins.clear()
        self.loop_iterations = 0
        kind: ChoiceKind = self.switch(target, option.kind)
        if self.closed and current is not None and not current.finished:
            raise Abort
        return kind

    def _select_option(
        self, site: SourceLocation | None, get_options: OptionSource, required: bool
    ) -> SchedulingChoice | None:
        if self._script:
            return self._replay_option(site, required)
        self.site, self.get_options = site, get_options
        options = get_options(self.current)
        if self.tick > self._tick_limit // 2:
            self.is_too_long, options = True, options[:1]
        option = options[0] if self.is_pruned else self.strategy(self, options)
        if option is None:
            self.is_pruned = True
            self.stop_tracking()
            option = get_options(self.current)[0] if self.program.cleanup_ticks else END
        if required or self.current is None or option is not self.current.run_option:
            self.schedule_log.add_choice(self.tick, site, option)
        return option

    def _replay_option(self, site: SourceLocation | None, required: bool) -> SchedulingChoice | None:
        try:
            option = self.schedule_log.replay_choice(self.tick, site, self.current, self.scheduler, required)
        except Nondeterministic as error:
            self.fail(error)
        if self._script:
            self.next_check_tick = 0 if self.tracking else self._script[-1][0]
        elif self._prefix is not None:
            (hasher, checkpoint), self._prefix = self._prefix, None
            if not self.hasher.restore(hasher, checkpoint.snapshot):
                self.fail(create_divergence_error(self.current, site, None))
            self.state, self.tracking, self.next_check_tick = checkpoint.state, True, 0
            self._slice_end = (self.tick // self._slice_ticks + 1) * self._slice_ticks
        return option

    def _charge_budget(self, option: SchedulingChoice) -> None:
        budgets = self.scheduler.budgets
        if option.kind in budgets:
            budgets[option.kind] -= 1
            self.hasher.write(CLOCK + option.kind, budgets[option.kind] + 1)
            target = self.threads[option.target]
            target.local_hash = hash((target.local_hash, option.kind))

    def _finish(self, current: LogicalThread | None) -> None:
        try:
            if self.tracking and self.monitor is not None:
                self.call_unscheduled(self.monitor.on_end, self.state, self.threads)
            if not self.is_pruned and any(t.must_finish and not t.finished for t in self.threads):
                raise Deadlock(describe_threads("deadlock", self.threads, self.program))
        except Exception as error:
            self.failure = error
        self.ended = True
        if current is not None:
            self.switch(None)
            if not current.finished:
                raise Abort

    # Recording

    def locate(self, obj: object, key: object, site: SourceLocation) -> int:
        """Return the memory location `key` of `obj`, assigning `obj` an id on its first access."""
        object_id = self.hasher.object_ids.get(id(obj))
        if object_id is None:
            assert self.current is not None
            object_id = self.hasher.assign_object_id(self.current, obj)
            if self.tracking:
                self.schedule_log.add_marker(self.tick, site)
        return hash((object_id, key))

    def hash_value(self, value: object, site: SourceLocation) -> int:
        """Return a hash of `value` that is stable across runs, assigning ids to new objects."""
        hasher = self.hasher
        id_count = len(hasher.assigned_ids)
        value_hash = hasher.hash_value(value, self.current)
        if self.tracking and len(hasher.assigned_ids) != id_count:
            self.schedule_log.add_marker(self.tick, site)
        return value_hash or 0

    def record(
        self, site: SourceLocation, location: int, version: int | None = None, reads: bool = True
    ) -> None:
        """Record the access for which `enter_scheduling_point` has just returned.

        It is a write if it has a `version`. Version 0 stands for any value that the thread could store.
        """
        if self.tracking:
            current, hasher = self.current, self.hasher
            assert current is not None
            self.steps += 1
            if self.log is not None:
                self.log.append((site, current.index, location, version is not None))
            observed = reads and hasher.versions.get(location)
            current.local_hash = hash((current.local_hash, site.number, location, observed, hasher.epoch))
            if version is None:
                hasher.add_access(location, False)
            else:
                hasher.store(location, version or current.local_hash)
                self._is_dirty = self._monitors_writes
            if self.trace is not None:
                self.trace.add_step(self.tick, current, site, self.state, location, version is not None)

    def record_event(self, site: SourceLocation, action: str) -> None:
        """Add to the trace an event that is not an access."""
        if self.trace is not None and self.current is not None:
            self.trace.add_step(self.tick, self.current, site, self.state, 0, True)
            self.trace.update_last_step(action=action)

    def skip_monitor(self) -> None:
        """Do not call the monitor for the write that has just been recorded."""
        self._is_dirty = False

    def _notify_monitor(self, current: LogicalThread) -> None:
        is_dirty, self._is_dirty = self._is_dirty, False
        if is_dirty and self.monitor is not None:
            try:
                state = self.call_unscheduled(self.monitor.on_write, self.state, current)
            except Exception as error:
                self.fail(error)
            if state != self.state:
                self.state = state
                self.hasher.add_access(MONITOR, True)  # the monitor observes the order of such writes
                if self.trace is not None:
                    self.trace.update_last_step(state=state)


def _run_threads() -> None:
    """The main function of each pooled greenlet."""
    while (run := active.run) is not None and run.current is not None:
        run.run_thread(run.current)
