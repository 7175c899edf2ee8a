"""The sites of assignment targets: attributes, variables and items."""

from __future__ import annotations

import operator
from collections.abc import Callable
from types import FunctionType
from typing import Any

from ..runtime.execution import active
from .access_recording import ABSENT, record_load, record_store
from .builtin_effects import PLAIN
from .call_sites import AccessSite


class Attribute(AccessSite):
    """An attribute. `site[obj]` is valid wherever `obj.name` is."""

    __slots__ = ()

    def __getitem__(self, obj: object) -> Any:
        run = active.run
        if run is not None:
            run.tick += 1
            if run.tick >= run.next_check_tick:
                record_load(run, self, obj, self.name)
        return getattr(obj, self.name)

    load = __getitem__

    def __setitem__(self, obj: object, value: object) -> None:
        run = active.run
        if run is not None:
            run.tick += 1
            if run.tick >= run.next_check_tick:
                record_store(run, self, obj, self.name, value)
        setattr(obj, self.name, value)

    def __delitem__(self, obj: object) -> None:
        self.before_store(obj, self.name, ABSENT)
        delattr(obj, self.name)

    def before_store(self, obj: object, name: str, value: object) -> None:
        """Take the step that precedes a store that the caller performs."""
        run = active.run
        if run is not None:
            run.tick += 1
            if run.tick >= run.next_check_tick:
                record_store(run, self, obj, name, value)


class PrivateAttribute(Attribute):
    """A store to a new object that no other thread can reach. It changes the state's hash, but is no step."""

    __slots__ = ()

    def __setitem__(self, obj: object, value: object) -> None:
        run = active.run
        if run is not None and run.current is not None:
            run.tick += 1
            if run.tracking:
                run.hasher.write(run.locate(obj, self.name, self), run.hash_value(value, self))
            elif run.tick >= run.next_check_tick and run.skip_marker(self):
                run.hasher.assign_missing_ids(run.current, obj, value)
        setattr(obj, self.name, value)


class Variable(Attribute):
    """A global or a closure variable. The operand is a function that does nothing but read it."""

    __slots__ = ()

    def _get_location(self, reader: FunctionType) -> tuple[object, str]:
        if reader.__closure__:
            return reader.__closure__[0], "cell_contents"
        assert active.program is not None
        return active.program.get_globals_owner(reader.__globals__), self.name

    def __getitem__(self, reader: Any) -> Any:
        self.before_load(reader)
        return reader()

    def before_load(self, reader: Any) -> None:
        """Take the step that precedes a read that the instrumented code performs."""
        run = active.run
        if run is not None:
            run.tick += 1
            if run.tick < run.next_check_tick:
                return
            if (reader.__closure__ or self.name in run.program.assigned) and run.enter_scheduling_point(self):
                run.record(self, run.locate(*self._get_location(reader), self))
                if run.trace is not None:
                    run.trace.set_value(self, reader())

    def before_delete(self, reader: Any) -> None:
        """Take the step that precedes `del name`."""
        if active.run is not None:
            self.before_store(*self._get_location(reader), ABSENT)

    def assign(self, reader: Any, value: object) -> object:
        """`name := value`."""
        self[reader] = value
        return value

    def __setitem__(self, reader: Any, value: object) -> None:
        if active.run is not None:
            self.before_store(*self._get_location(reader), value)
        if reader.__closure__:
            reader.__closure__[0].cell_contents = value
        else:
            reader.__globals__[self.name] = value


class Item(AccessSite):
    """A subscript. The operand is the container and the key."""

    __slots__ = ()

    def __getitem__(self, operands: tuple[Any, Any]) -> Any:
        return self._apply_operation(operator.getitem, operands)

    def __setitem__(self, operands: tuple[Any, Any], value: object) -> None:
        self._apply_operation(operator.setitem, (*operands, value))

    def __delitem__(self, operands: tuple[Any, Any]) -> None:
        self._apply_operation(operator.delitem, operands)

    def _apply_operation(self, operation: Callable[..., Any], operands: tuple[Any, ...]) -> Any:
        run = active.run
        if run is None or run.program.categories[type(operands[0])] is PLAIN:
            return operation(*operands)
        return self._call(run, operation, operands, {})


class Update(AccessSite):
    """`target op= value`, as `site.finish(site.begin(target, operand), value)`."""

    __slots__ = ()

    def begin(self, reader: Any, writer: Any, operand: object) -> tuple[Any, object, object]:
        """Read the target, before the right-hand side is evaluated."""
        return writer, operand, reader[operand]

    def finish(self, pending: tuple[Any, object, object], value: object) -> None:
        """Apply the operator and write the target."""
        writer, operand, old = pending
        writer[operand] = self.apply(old, value)
