"""The outcome of one proof."""

from __future__ import annotations

from enum import Enum
from typing import NamedTuple


class ProofStatus(Enum):
    """The value is what `prove` prints."""

    PROVED = "proved"
    REFUTED = "FALSE"
    UNKNOWN = "UNKNOWN"


class ProofResult(NamedTuple):
    """`detail` is the claim if it is proved, and otherwise the counterexample or the reason."""

    status: ProofStatus
    detail: str = ""
