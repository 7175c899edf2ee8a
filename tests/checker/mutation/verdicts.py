"""What is known about the mutants that a short automatic trial does not kill, in a file for each module."""

import json
from pathlib import Path
from typing import NamedTuple

from checker.seeding import write_json_lines

VERDICTS_DIRECTORY = Path(__file__).with_name("verdicts")
ACCEPTED_CATEGORIES = ("equivalent", "speed")
# What a mutant needs in order to have an effect, if the checker cannot run that. A test must kill it.
EXEMPT_CATEGORIES = ("fork", "exit", "collection", "platform")
KILLER_CATEGORIES = ("killer", *EXEMPT_CATEGORIES)
CATEGORIES = (*ACCEPTED_CATEGORIES, *KILLER_CATEGORIES, "open")


class Verdict(NamedTuple):
    """`detail` is the name of a scenario or a test for `KILLER_CATEGORIES`, and otherwise a reason."""

    category: str
    detail: str


def _read_module_verdicts(path):
    entries = json.loads(path.read_text("utf-8")) if path.exists() else {}
    return {key: Verdict(*value) for key, value in entries.items()}


def load_verdicts():
    """Return the verdicts, by the module and the key of their mutant."""
    return {
        (path.stem, key): verdict
        for path in sorted(VERDICTS_DIRECTORY.glob("*.json"))
        for key, verdict in _read_module_verdicts(path).items()
    }


def save_verdict(mutant, verdict):
    path = VERDICTS_DIRECTORY / f"{mutant.module}.json"
    write_json_lines(path, _read_module_verdicts(path) | {mutant.key: verdict})


def delete_verdict(module, key):
    path = VERDICTS_DIRECTORY / f"{module}.json"
    write_json_lines(path, {other: v for other, v in _read_module_verdicts(path).items() if other != key})
