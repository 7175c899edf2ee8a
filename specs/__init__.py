"""The pool's specification: the abstract state, named properties, and contracts for `ctl`.

`fuzz` and `check` evaluate every property that a module of this package defines.
"""

from .properties import Property, PropertyKind, eventually, invariant, sometimes, trace_property
from .state import Answer, PoolState, Status, Tasks
from .subclass import CustomOperation, StateField, operation, state_field
from .trace import Event, EventType, Trace

__all__ = [
    "Answer",
    "CustomOperation",
    "Event",
    "EventType",
    "PoolState",
    "Property",
    "PropertyKind",
    "StateField",
    "Status",
    "Tasks",
    "Trace",
    "eventually",
    "invariant",
    "operation",
    "sometimes",
    "state_field",
    "trace_property",
]
