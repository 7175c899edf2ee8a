"""The input of a checking command."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from verified_pool import ThreadPoolExecutor
from verified_pool.specs import CustomOperation, Property, StateField

from .checker import PropertyChecker, UsageError
from .loader import Definition, load_builtin_properties, load_pool_class, load_spec, require_unique_names


@dataclass(frozen=True)
class CheckTarget:
    """A pool class, the properties to check it against, and the user's description of it."""

    pool_class: type[ThreadPoolExecutor] = ThreadPoolExecutor
    properties: Sequence[Property] = field(default_factory=load_builtin_properties)
    sources: Mapping[str, str] = field(default_factory=dict)  # by module: source that replaces its file
    state_fields: Sequence[StateField] = ()
    operations: Sequence[CustomOperation] = ()
    scenarios: Sequence[Any] = ()  # `scenarios.load_scenarios` validates them

    @property
    def is_symmetric_in_task_ids(self) -> bool:
        """Whether no property depends on the ids of tasks. Only the built-in ones guarantee that."""
        return all(p.is_builtin for p in self.properties)

    def create_property_checker(self) -> PropertyChecker:
        """Return a new checker of this target's properties."""
        return PropertyChecker(self.properties, self.state_fields)


def create_target(
    pool_class: type[ThreadPoolExecutor], definitions: Iterable[Definition], **fields: Any
) -> CheckTarget:
    """Return a target with the built-in properties and `definitions`. `fields` are those of `CheckTarget`."""
    definitions = [*load_builtin_properties(), *definitions]
    for definition in definitions:
        if not isinstance(definition, Definition):
            raise UsageError(
                f"{definition!r} must be decorated with @invariant, @state_field, @operation or another "
                "decorator from verified_pool.specs"
            )
    definitions = require_unique_names(definitions)
    return CheckTarget(
        pool_class,
        [definition for definition in definitions if isinstance(definition, Property)],
        state_fields=[definition for definition in definitions if isinstance(definition, StateField)],
        operations=[definition for definition in definitions if isinstance(definition, CustomOperation)],
        **fields,
    )


def load_target(pool_name: str | None, spec_paths: Iterable[str], sources: Mapping[str, str]) -> CheckTarget:
    """Return the target that the options `--pool` and `--spec` describe."""
    specs = [load_spec(path) for path in dict.fromkeys(spec_paths)]  # first, since `--pool` may name one
    definitions = [definition for spec in specs for definition in spec.definitions]
    for spec in specs:
        spec.check_field_names([d.name for d in definitions if isinstance(d, StateField)])
    scenarios = [scenario for spec in specs for scenario in spec.scenarios]
    return create_target(load_pool_class(pool_name), definitions, sources=sources, scenarios=scenarios)
