"""Adapts the pool to the engine: its modules, and replacements for its platform functions."""

from __future__ import annotations

import re
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from functools import cache, partial
from pathlib import Path
from types import ModuleType

import verified_pool
from verified_pool._introspection import UNINSTRUMENTED_MODULES, is_worker_target, platform, registry

from ..engine.instrumentation.program import Program
from ..engine.runtime.errors import ScenarioError
from ..engine.runtime.execution import active
from ..engine.runtime.spin_detection import ENGINE_DIRECTORY
from ..engine.runtime.threads import LogicalThread

_CHECKER_PACKAGES = ("verified_pool.model", "verified_pool.specs")


def list_pool_files() -> dict[str, Path]:
    """Return the file of each module of the pool, by name, whether or not it has been imported."""
    root = Path(verified_pool.__file__).parent
    files = {
        ".".join(["verified_pool", *file.relative_to(root).with_suffix("").parts]).removesuffix(
            ".__init__"
        ): file
        for file in sorted(root.rglob("*.py"))
    }
    return {name: file for name, file in files.items() if not name.startswith(_CHECKER_PACKAGES)}


@cache
def _read_function_names() -> frozenset[str]:
    source = "".join(file.read_text("utf-8") for file in list_pool_files().values())
    return frozenset(re.findall(r"\bdef (\w+)", source))


def validate_function_names(names: Iterable[str]) -> None:
    """Raise unless the pool defines each of `names`. After a rename, a scenario would inject nothing."""
    if unknown_names := sorted(set(names) - _read_function_names()):
        raise ScenarioError(f"the scenario injects into {unknown_names}, which the pool does not define")


def list_pool_modules() -> list[ModuleType]:
    """Return the pool's imported modules, except `UNINSTRUMENTED_MODULES`. Import optional ones first."""
    names = [name for name in sys.modules if name.partition(".")[0] == "verified_pool"]
    return [
        sys.modules[n]
        for n in sorted(names)
        if n not in UNINSTRUMENTED_MODULES and not n.startswith(_CHECKER_PACKAGES)
    ]


def _call_uninterruptibly(function: Callable[[], object], timeout: float | None = None) -> None:
    current = active.run.current if active.run else None
    if current is None:
        function()
        return
    previous, current.on_signal = current.on_signal, None
    try:
        function()
    finally:
        current.on_signal = previous


def _raised_by_handler(error: BaseException) -> bool:
    """The engine's frames represent C code, which adds no traceback entry."""
    entry = error.__traceback__
    while entry is not None and (entry := entry.tb_next) is not None:
        if not entry.tb_frame.f_code.co_filename.startswith(ENGINE_DIRECTORY):
            return True
    return False


def _track(real: Callable[..., None], *args: object) -> None:
    """Keep a pool with logical threads out of the exit and fork hooks."""
    if active.run is None or active.run.closed:
        real(*args)


def is_worker(thread: LogicalThread) -> bool:
    target = getattr(thread.handle, "_target", None)
    return thread.name.startswith("worker-") or is_worker_target(target)


class PoolProgram(Program):
    def install(self) -> None:
        self.substitutes[platform.call_uninterruptibly] = _call_uninterruptibly
        self.substitutes[platform.raised_by_handler] = _raised_by_handler
        self.patch(registry, "track", partial(_track, registry.track))
        monotonic = time.monotonic
        super().install()
        self.substitutes[platform.monotonic] = self.substitutes[monotonic]

    def before_run(self) -> None:
        assert active.run is not None
        active.run.locals.register(platform.thread_state)

    def on_start(self, thread: LogicalThread) -> None:
        if is_worker(thread):
            assert active.run is not None
            thread.name = f"worker-{sum(map(is_worker, active.run.threads))}"


def instrument(
    *modules: ModuleType,
    roots: Iterable[object] = (),
    sources: Mapping[str, str] | None = None,
    signals: bool = False,
) -> Program:
    """Return a context manager that instruments the pool and `modules`, and installs the primitives.

    `roots` are classes or functions of those modules that are not reachable from their globals. `sources`
    maps a module name to text that runs instead of its file, and may differ from it in function bodies.
    `signals` adds the points at which `interruptible` delivers signals, at some cost in speed.
    """
    return PoolProgram(
        dict.fromkeys([*list_pool_modules(), *modules]), roots=roots, sources=sources, signals=signals
    )
