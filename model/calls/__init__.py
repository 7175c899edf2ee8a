"""The calls that a checked thread can make: each on the real pool, and as a continuation of the model.

The continuation is built from the call's own arguments, so a pool that ignores one fails to refine the model.
To add a call, subclass `Call` as a frozen dataclass.
"""

from .base import CALL_TYPES, INTERRUPTED, Call, CallContext, Signalled, count_tasks, list_modelled_calls
from .bulk import InvokeAll, InvokeAny, Map
from .claims import DiscardOldest, Run, SetResult
from .custom import CustomCall
from .lifecycle import AwaitTermination, ExitBlock, Shutdown, ShutdownNow, Stop
from .queries import GetFutureState, GetRunState, GetSettings, GetStats
from .settings import (
    Prestart,
    Resize,
    SetCapacity,
    SetCoreTimeout,
    SetKeepAlive,
    SetPolicy,
    SetThreadFactory,
    StartTiming,
    format_scenario_size,
)
from .tasks import AddCallback, Cancel, Interrupt, Release, Remove, Result, Running, Submit

__all__ = [
    "CALL_TYPES", "INTERRUPTED", "AddCallback", "AwaitTermination", "Call", "CallContext", "Cancel",
    "CustomCall", "DiscardOldest", "ExitBlock", "GetFutureState", "GetRunState", "GetSettings", "GetStats",
    "Interrupt", "InvokeAll", "InvokeAny", "Map", "Prestart", "Release", "Remove", "Resize", "Result", "Run",
    "Running", "SetCapacity", "SetCoreTimeout", "SetKeepAlive", "SetPolicy", "SetResult", "SetThreadFactory",
    "Shutdown", "ShutdownNow", "Signalled", "StartTiming", "Stop", "Submit", "count_tasks",
    "format_scenario_size", "list_modelled_calls",
]  # fmt: skip
