"""What wraps a task on its worker: the hooks, the submitter's context, and timing."""

from __future__ import annotations

import sys
from contextvars import Context, ContextVar
from types import SimpleNamespace
from typing import Any

import verified_pool as vp

from .runner import Payload, Runner, expect_result

_VARIABLE: ContextVar[object] = ContextVar("variable", default=None)
_METRICS_MODULE = "opentelemetry.metrics"


class _StubMeterProvider:
    """An OpenTelemetry provider and its meter, which keep the values of each histogram by its name."""

    def __init__(self) -> None:
        self.values_by_name: dict[str, list[float]] = {}

    def get_meter(self, _: str) -> _StubMeterProvider:
        return self

    def create_observable_counter(self, *_: object) -> None:
        pass

    create_observable_up_down_counter = create_observable_counter

    def create_histogram(self, name: str, *_: object, **__: object) -> object:
        values = self.values_by_name[name] = []
        return SimpleNamespace(record=lambda value, _: values.append(value))

    def instrument_pool(self, pool: vp.ThreadPoolExecutor) -> None:
        """Call `instrument_opentelemetry` with a stub for its import, since OpenTelemetry is optional."""
        modules: dict[str, Any] = sys.modules
        original_module = modules.get(_METRICS_MODULE)
        modules[_METRICS_MODULE] = SimpleNamespace(get_meter_provider=object)
        try:
            vp.instrument_opentelemetry(pool, meter_provider=self)  # type: ignore[arg-type,unused-ignore]
        finally:
            del modules[_METRICS_MODULE]
            if original_module is not None:
                modules[_METRICS_MODULE] = original_module


@expect_result(([Payload] * 3, 0), preemptions=0)
def _share_context_with_hooks(runner: Runner) -> object:
    """Both hooks and the task see the submitter's variable, which the finished future does not retain."""
    value_types = []

    def read_variable(*_: Any, **__: Any) -> None:
        value_types.append(type(_VARIABLE.get()))

    class HookedPool(vp.ThreadPoolExecutor):
        before_execute = after_execute = read_variable

    pool, context = runner.create_pool(1, base=HookedPool, propagate_context=True), Context()
    runner.call(pool.prestart_core_worker)
    context.run(_VARIABLE.set, Payload())
    future = runner.call(context.run, pool.submit, read_variable)
    return value_types, runner.count_retained(Payload, future)


@expect_result(
    {"thread_pool.task.wait.duration": [0, 2], "thread_pool.task.run.duration": [2, 1]}, preemptions=0
)
def _export_durations_of_each_task(runner: Runner) -> object:
    pool, provider = runner.create_pool(1), _StubMeterProvider()
    provider.instrument_pool(pool)
    pool.start_timing()
    for seconds in (2, 1):
        runner.call(pool.submit, vp.sleep, seconds)
    runner.sleep(4)
    return provider.values_by_name
