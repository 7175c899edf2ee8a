"""Evaluates properties on states, transitions and traces, for the model and the real pool alike."""

from __future__ import annotations

import reprlib
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence

from verified_pool.specs import Event, PoolState, Property, PropertyKind, StateField, Trace
from verified_pool.specs.state import FIELDS

REFINES_MODEL = "refines_model"
_REFINES_MODEL = "Each step of the real pool, and each call's result, is one that the model allows."


class UsageError(Exception):
    """An error in the user's arguments or files, not in the pool."""


class Violation(AssertionError):
    """The property called `name` does not hold."""

    def __init__(self, name: str, description: str, detail: str = "", state: PoolState | None = None) -> None:
        super().__init__(f"{name}: {description}" if description else name)
        self.name, self.detail, self.state = name, detail, state
        self.is_from_predicate = False


def create_unknown_field_error(location: str, name: str | None, custom_names: Sequence[str]) -> UsageError:
    """Return the error for a property that reads the field `name`, which no state has."""
    names = ", ".join([*FIELDS, *custom_names])
    return UsageError(f"{location}: a state has no field {name!r}; its fields are: {names}")


class _ExtendedState(PoolState):
    """A state whose custom fields are attributes. `PoolState` has no `__getattr__`, which would be slow."""

    __slots__ = ()

    def __getattr__(self, name: str) -> object:
        for field_name, value in self.custom_fields:
            if field_name == name:
                return value
        raise AttributeError(name, name=name, obj=self)


class PropertyChecker:
    """Evaluates `properties`, and records which were evaluated and which "sometimes" ones were satisfied."""

    def __init__(self, properties: Iterable[Property], state_fields: Sequence[StateField] = ()) -> None:
        self.properties, self.state_fields = list(properties), state_fields
        self._by_kind = {kind: [p for p in self.properties if p.kind is kind] for kind in PropertyKind}
        self.unreached = {p.name: p for p in self._by_kind[PropertyKind.SOMETIMES]}
        self.reached: set[str] = set()
        self.evaluated: set[str] = set()
        self._invariants = self._by_kind[PropertyKind.ALWAYS]
        self._transition_invariants = [p for p in self._invariants if p.is_transition_property]
        self._verified_states: set[PoolState] = set()
        self._reads_custom_fields: set[str] = set()

    def select_user_properties(self) -> PropertyChecker | None:
        """Return a checker of the user's state properties, if any, that shares this one's coverage."""
        properties = [p for p in self.properties if not p.is_builtin and p.kind is not PropertyKind.TRACE]
        checker = PropertyChecker(properties, self.state_fields)
        checker.evaluated, checker.reached = self.evaluated, self.reached
        return checker if properties else None

    def create_violation(self, name: str, detail: str = "", state: PoolState | None = None) -> Violation:
        """Return a violation of the property `name` that was detected without its predicate."""
        descriptions = {REFINES_MODEL: _REFINES_MODEL} | {p.name: p.description for p in self.properties}
        return Violation(name, descriptions.get(name, ""), detail, state)

    def read_custom_fields(self, pool: object) -> tuple[tuple[str, object], ...]:
        """Return the name and the current value of each state field of `pool`."""
        return tuple((field.name, _read_field(field, pool)) for field in self.state_fields)

    def check_transition(self, before: PoolState, after: PoolState) -> None:
        """Raise `Violation` if the transition or `after` violates an invariant, and update `reached`."""
        if after.custom_fields:  # the initial state has none, because it is not read from the pool
            before = _ExtendedState._make(
                before._replace(custom_fields=before.custom_fields or after.custom_fields)
            )
            after = _ExtendedState._make(after)
        is_verified = after in self._verified_states
        self._require_all(self._transition_invariants if is_verified else self._invariants, before, after)
        self._verified_states.add(after)
        for name in [name for name, p in self.unreached.items() if self._evaluate(p, before, after)]:
            self.reached.add(self.unreached.pop(name).name)

    def check_terminal_state(self, state: PoolState) -> None:
        """Raise `Violation` if an execution must not end in `state`."""
        state = _ExtendedState._make(state) if state.custom_fields else state
        self._require_all(self._by_kind[PropertyKind.EVENTUALLY], state, state)

    def check_trace(self, trace: Trace, has_strict_timing: bool) -> None:
        """Raise `Violation` if `trace` violates a trace property that applies to its workload."""
        for p in self._by_kind[PropertyKind.TRACE]:
            applies = not p.features or trace.workload.feature in p.features
            if (
                applies
                and (has_strict_timing or not p.needs_strict_timing)
                and not self._evaluate(p, trace, trace)
            ):
                lines = [_format_event(event, trace.events[0].time) for event in trace.events]
                raise _create_predicate_violation(p, "\n".join(lines), None)

    def _require_all(self, properties: list[Property], before: PoolState, after: PoolState) -> None:
        for p in properties:
            if self._evaluate(p, before, after) is False:
                raise _create_predicate_violation(p, "; ".join(after.errors + after.wrong_results), after)

    def _evaluate(self, p: Property, before: object, after: object) -> bool | None:
        """Return the predicate's result, or None if it reads a custom field that this state lacks."""
        try:
            result = p.predicate(before, after) if p.is_transition_property else p.predicate(after)
        except AssertionError:
            result = False
        except Exception as error:
            location, custom_names = _locate_error(p.predicate, error), [f.name for f in self.state_fields]
            if not (isinstance(error, AttributeError) and isinstance(error.obj, PoolState)):
                raise UsageError(
                    f"{location}: {p.name} raised {error!r}; it must return True or False"
                ) from None
            if error.name not in custom_names:
                raise create_unknown_field_error(location, error.name, custom_names) from None
            self._reads_custom_fields.add(p.name)
            self.evaluated.discard(p.name)  # it was true so far only of states in which it read no such field
            return None
        if result is not True and result is not False:
            raise UsageError(f"{_locate_error(p.predicate)}: {p.name} {_explain_wrong_result(result)}")
        if p.name not in self._reads_custom_fields or type(after) is _ExtendedState:
            self.evaluated.add(p.name)
        return result


def _explain_wrong_result(result: object) -> str:
    if result is None:
        advice = "write `return condition`, in place of `assert condition` and on every path"
    elif isinstance(result, Iterator | list):
        advice = "wrap it in all(...) or any(...)"
    else:
        advice = "write a comparison, or wrap it in bool(...)"
    value = f"a {type(result).__name__}" if isinstance(result, Iterator) else reprlib.repr(result)
    return f"must return True or False, not {value}; {advice}"


def _read_field(field: StateField, pool: object) -> object:
    try:
        value = field.function(pool)
    except Exception as error:
        raise UsageError(
            f"{_locate_error(field.function, error)}: the state field {field.name} raised {error!r} "
            f"for a {type(pool).__name__}; it must only read attributes of the class that --pool names"
        ) from None
    try:
        hash(value)
    except TypeError:
        raise UsageError(
            f"{_locate_error(field.function)}: the state field {field.name} must return a hashable value, "
            f"not {reprlib.repr(value)}; wrap it in tuple(...) or frozenset(...)"
        ) from None
    return value


def _locate_error(function: Callable[..., object], error: Exception | None = None) -> str:
    """Return the last line of the file of `function` that raised `error`, or else its first line."""
    code = function.__code__
    frames = traceback.extract_tb(error.__traceback__) if error else []
    lines = [code.co_firstlineno, *[frame.lineno for frame in frames if frame.filename == code.co_filename]]
    return f"{code.co_filename}:{lines[-1]}"


def _create_predicate_violation(p: Property, detail: str, state: PoolState | None) -> Violation:
    violation = Violation(p.name, p.description, detail, state)
    violation.is_from_predicate = True
    return violation


def _format_event(event: Event, start_time: float) -> str:
    value = "" if event.value is None else f": {event.value}"
    return f"at {event.time - start_time:g} s, {event.event_type.name} {event.entity_id}{value}"
