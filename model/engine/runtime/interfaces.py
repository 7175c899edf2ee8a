"""What an execution requires of the layers above it: a monitor and an instrumented program."""

from __future__ import annotations

from collections.abc import Callable, Container, Hashable, Sequence
from typing import Any, Protocol

from .threads import LogicalThread, SourceLocation


class Monitor:
    """Observes a run. Its methods are called outside every logical thread, and raise on a violation."""

    initial: Hashable = None
    ignored_attributes: Container[object] = ()  # `on_write` does not read them, so their stores skip it

    def on_write(self, state: Any, thread: LogicalThread) -> Hashable:
        """Return the monitor's next state after a write by `thread`."""
        return state  # type: ignore[no-any-return]

    def on_end(self, state: Any, threads: Sequence[LogicalThread]) -> None:
        """Check the terminal state. Threads that are not `finished` are permanently blocked."""


class InstrumentedProgram(Protocol):
    """The members of `instrumentation.program.Program` that the layers below it use."""

    signals: bool
    cleanup_ticks: int
    has_locals: bool
    constants: dict[int, int]
    is_open_program: bool
    assigned: set[object]
    class_attributes: set[object]
    dict_sharing_modules: set[str]
    instrumented_code: dict[int, Any]
    known_functions: dict[int, Any]
    categories: Any
    substitutes: dict[object, Any]
    known_methods: dict[int, type]
    constructors: dict[type, Callable[..., object]]

    def before_run(self) -> None: ...
    def after_run(self) -> None: ...
    def on_start(self, thread: LogicalThread) -> None: ...
    def before_store(self, obj: object, name: object) -> None: ...
    def before_native_call(
        self,
        site: SourceLocation,
        effect: Any,
        function: Any,
        args: tuple[Any, ...],
        keywords: dict[str, Any],
    ) -> None: ...
    def on_dynamic_code(self, site: SourceLocation) -> None: ...
    def get_effect(self, function: Any, site: SourceLocation) -> Any: ...
    def get_constructor(self, cls: type) -> Callable[..., object]: ...
    def is_object_of_run(self, obj: object) -> bool: ...
    def is_coarse(self, file: str) -> bool: ...
    def get_display_site(self, site: SourceLocation) -> SourceLocation: ...
    def get_source_line(self, file: str, line: int) -> str: ...
