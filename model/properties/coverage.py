"""What a check exercised, and whether that is enough for it to report that the properties hold."""

from __future__ import annotations

from dataclasses import dataclass, field

from verified_pool import ThreadPoolExecutor
from verified_pool.specs import PropertyKind

from .check_target import CheckTarget


@dataclass
class Coverage:
    """Plain data, which a child process can pickle."""

    evaluated: set[str] = field(default_factory=set)  # the properties evaluated at least once
    reached: set[str] = field(default_factory=set)  # the "sometimes" properties that the real pool satisfied
    operations: set[str] = field(default_factory=set)  # the user's operations that were called
    user_modules: set[str] = field(default_factory=set)  # those that were instrumented
    has_built_pool_class: bool = False

    def update(self, other: Coverage) -> None:
        """Add `other` to this coverage."""
        self.evaluated |= other.evaluated
        self.reached |= other.reached
        self.operations |= other.operations
        self.user_modules |= other.user_modules
        self.has_built_pool_class |= other.has_built_pool_class

    def list_gaps(self, target: CheckTarget, *, include_builtin: bool) -> list[str]:
        """Return the reasons why a pass would be vacuous. Built-in properties count if `include_builtin`."""
        required = [p for p in target.properties if include_builtin or not p.is_builtin]
        sometimes = [p.name for p in required if p.kind is PropertyKind.SOMETIMES]
        is_built = self.has_built_pool_class or target.pool_class is ThreadPoolExecutor
        gaps = {
            "never evaluated": [p.name for p in required if p.name not in self.evaluated],
            "never reached": [name for name in sometimes if include_builtin and name not in self.reached],
            "never called": [
                o.name for o in target.operations if include_builtin and o.name not in self.operations
            ],
            "never constructed": [] if is_built else [target.pool_class.__name__],
        }
        return [f"{reason}: {', '.join(names)}" for reason, names in gaps.items() if names]

    def describe(self, target: CheckTarget) -> str:
        """Return the report's line on what was covered."""
        evaluated_count = sum(p.name in self.evaluated for p in target.properties)
        parts = [f"{evaluated_count} of {len(target.properties)} properties evaluated"]
        if target.operations:
            parts.append(f"{len(self.operations)} of {len(target.operations)} custom operations called")
        if self.has_built_pool_class and target.pool_class is not ThreadPoolExecutor:
            parts.append(f"{target.pool_class.__name__} constructed")
        if self.user_modules:
            parts.append(f"modules instrumented with the pool: {', '.join(sorted(self.user_modules))}")
        return f"covered: {'; '.join(parts)}"
