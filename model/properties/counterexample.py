"""The report of a violation: numbered steps, the final state, and the command that replays it."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass
from typing import NamedTuple

from verified_pool.specs import PoolState

from ..reporting.replay_token import Token
from ..reporting.trace import escape_controls, format_table
from .checker import Violation

_DISPLAYED_FIELDS = (
    "run_state",
    "worker_count",
    "core_workers",
    "max_workers",
    "core_timeout",
    "capacity",
    "queue",
    "held",
)


class TraceEntry(NamedTuple):
    """One step of a counterexample."""

    thread: str
    action: str
    location: str = ""
    change: str = ""
    source: str = ""
    is_minor: bool = False  # shown only by `replay`


@dataclass
class Counterexample:
    """An execution that violates a property. It is plain data, which a child process can pickle."""

    name: str  # of the property
    headline: str
    detail: str
    setting: str
    rows: list[TraceEntry]
    token: str

    @classmethod
    def from_violation(
        cls, violation: Violation, setting: str, rows: list[TraceEntry], token: Token
    ) -> Counterexample:
        """Return the report of an execution that ended in `violation`."""
        summary = f"in the state: {_summarize_state(violation.state)}" if violation.state else ""
        detail = "\n".join(filter(None, [violation.detail, summary]))
        if violation.is_from_predicate:
            token.payload["property"] = violation.name  # `replay` checks that it is loaded
        return cls(violation.name, str(violation), detail, setting, rows, token.encode())

    def format(self, options: str = "", *, every_step: bool = False) -> str:
        """Return the report. `options` are those that its `replay` command needs."""
        rows = [row[:5] if every_step else row[:4] for row in self.rows if every_step or not row.is_minor]
        lines = [f"VIOLATED {escape_controls(self.headline)}", f"  {escape_controls(self.setting)}", ""]
        lines += [f" {line}" for line in format_table(rows)]
        lines += ["", *[f"  {escape_controls(line)}" for line in self.detail.split("\n") if line]]
        return "\n".join([*lines, f"  verified-pool replay {escape_controls(options)}{self.token}"])


def compute_digest(*parts: object) -> str:
    """Return a fingerprint, with which `replay` detects that the code has changed."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:8]


def _format_value(value: object) -> str:
    return str(list(value)) if isinstance(value, tuple) else str(getattr(value, "name", value))


def _summarize_state(s: PoolState) -> str:
    fields = [
        f"{name} {_format_value(getattr(s, name))}" for name in ("run_state", "worker_count", "queue", "held")
    ]
    return ", ".join(fields + [f"{name} {value!r}" for name, value in s.custom_fields])


def describe_change(before: PoolState, after: PoolState) -> str:
    """Return the differences between two states."""
    pairs = [(name, getattr(before, name), getattr(after, name)) for name in _DISPLAYED_FIELDS]
    changes = [
        f"{name} {_format_value(old)} -> {_format_value(new)}" for name, old, new in pairs if old != new
    ]
    for (name, old), (_, new) in zip(before.custom_fields, after.custom_fields, strict=False):
        changes += [f"{name} {old!r} -> {new!r}"] * (old != new)
    statuses = enumerate(zip(before.status, after.status, strict=False))
    return ", ".join(changes + [f"task {task} {new.name}" for task, (old, new) in statuses if old != new])
