"""One operation for each method of `ThreadPoolExecutor` and its futures. Shrinking prefers the first ones."""

from __future__ import annotations

from functools import cache

from hypothesis import strategies as st

from .. import calls
from ..calls import Call
from ..config import MAX_TASKS
from ..machine.submission import Policy
from . import Operation, Situation, create_operation

_FLAGS = st.booleans()
_SHRINKS = st.builds(calls.Resize, st.sampled_from([0, 1, None]), st.sampled_from([1, 2, None]))
_GROWS = st.builds(calls.Resize, st.sampled_from([2, 3, None]), st.sampled_from([None, 2, 3]))
_SHUTDOWNS = st.sampled_from([calls.Shutdown(), calls.Shutdown(cancel_futures=True), calls.ShutdownNow()])
_BODIES = st.sampled_from(["returns", "blocks", "blocks", "sleeps", "raises", "exits"])
_BULK_BODIES = st.lists(
    st.sampled_from(["returns", "raises", "blocks", "sleeps"]), min_size=1, max_size=2
).map(tuple)


@cache
def nonblocking_calls(next_task: int) -> st.SearchStrategy[Call]:
    """Return a strategy for the call that a task, a callback or a signal handler makes."""
    submits = [st.just(calls.Submit(next_task))] if next_task < MAX_TASKS else []
    return st.one_of(*submits, _SHRINKS | _GROWS, _SHUTDOWNS)


def _draw_nested_call(next_task: int) -> st.SearchStrategy[Call | None]:
    return st.integers(0, 5).flatmap(lambda n: nonblocking_calls(next_task) if n == 5 else st.none())


def _draw_new_task(situation: Situation) -> st.SearchStrategy[int] | None:
    return st.just(situation.tasks) if situation.tasks + 1 < MAX_TASKS else None


def _draw_old_task(situation: Situation) -> st.SearchStrategy[int] | None:
    """The simplest is the first task, which is the most likely to be running."""
    return st.sampled_from(range(situation.tasks)) if situation.tasks else None


def _draw_recent_task(situation: Situation) -> st.SearchStrategy[int] | None:
    """The simplest is the last task, which is the most likely to be queued."""
    return st.sampled_from(range(situation.tasks)[::-1]) if situation.tasks else None


_SUBMIT = create_operation(
    "submit",
    calls.Submit,
    _draw_new_task,
    _BODIES,
    lambda situation: st.integers(0, 2 if situation.is_ranked else 0),
    _FLAGS,
    lambda situation: _draw_nested_call(situation.tasks + 1),
)
_FINISH = create_operation("finish", calls.Release, _draw_old_task)

OPERATIONS: list[Operation] = [
    *[_SUBMIT] * 8,
    *[_FINISH] * 3,
    create_operation("cancel", calls.Cancel, _draw_recent_task),
    create_operation("remove", calls.Remove, _draw_recent_task),
    create_operation("result", calls.Result, _draw_recent_task, _FLAGS, _FLAGS, _FLAGS),
    create_operation("callback", calls.AddCallback, _draw_recent_task, lambda s: _draw_nested_call(s.tasks)),
    create_operation("prestart", calls.Prestart, _FLAGS),
    create_operation("shutdown", calls.Shutdown, False, False),
    create_operation("cancel-futures", calls.Shutdown, _FLAGS, True),
    create_operation("shutdown-now", calls.ShutdownNow),
    create_operation("grow", lambda call: call, _GROWS),
    create_operation("shrink", lambda call: call, _SHRINKS),
    create_operation("keep-core", calls.SetCoreTimeout, _FLAGS),
    create_operation("interrupt", calls.Interrupt, _draw_old_task),
    create_operation("running", calls.Running, _draw_recent_task),
    create_operation("done", calls.GetFutureState, _draw_recent_task),
    create_operation("run", calls.Run, _draw_recent_task),
    create_operation("set-result", calls.SetResult, _draw_recent_task, _FLAGS, _FLAGS),
    create_operation("discard-oldest", calls.DiscardOldest),
    create_operation("with", lambda call: call, st.sampled_from([calls.ExitBlock(), calls.Shutdown(True)])),
    create_operation("await-termination", calls.AwaitTermination, st.sampled_from([True, False])),
    create_operation("stop", calls.Stop, _FLAGS),
    create_operation("capacity", calls.SetCapacity, st.sampled_from([2, 1, 3])),
    create_operation("keep-alive", calls.SetKeepAlive, st.sampled_from([1, 120])),
    create_operation("policy", calls.SetPolicy, st.sampled_from([Policy.DISCARD, *Policy])),
    create_operation("factory", calls.SetThreadFactory),
    create_operation("timing", calls.StartTiming),
    create_operation("state", calls.GetRunState),
    create_operation("settings", calls.GetSettings),
    create_operation("stats", calls.GetStats),
    create_operation("map", calls.Map, _draw_new_task, _BULK_BODIES, _FLAGS, st.sampled_from([1, None])),
    create_operation("invoke-all", calls.InvokeAll, _draw_new_task, _BULK_BODIES, _FLAGS),
    create_operation("invoke-any", calls.InvokeAny, _draw_new_task, _BULK_BODIES, _FLAGS),
]
