"""Encodes a counterexample's schedule as one string that can be pasted into a command line."""

from __future__ import annotations

import base64
import binascii
import json
import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple

from .schedule import ChoiceKind, RecordedChoice, SchedulingChoice

_PREFIX = "vp1-"
_MAX_DECOMPRESSED_SIZE = 1 << 22


class TokenError(ValueError):
    """The token is corrupt, or was created from different source code."""


class Token(NamedTuple):
    """The data that reproduces a run."""

    payload: dict[str, Any]  # JSON data from which the creator rebuilds the scenario
    choices: Sequence[RecordedChoice]
    fingerprint: str

    def encode(self) -> str:
        """Return the token as a string that is safe in a shell and in a URL."""
        numbers, previous_tick = [], 0
        for tick, option in self.choices:
            numbers += [tick - previous_tick, int(option.kind) * 2 + option.preempts, option.target]
            previous_tick = tick
        text = json.dumps([self.fingerprint, self.payload, numbers], separators=(",", ":"))
        compressor = zlib.compressobj(
            wbits=10, memLevel=3
        )  # clearing the default tables takes longer than a run
        packed = compressor.compress(text.encode()) + compressor.flush()
        return _PREFIX + base64.urlsafe_b64encode(packed).decode().rstrip("=")

    @classmethod
    def decode(cls, token: str) -> Token:
        """Parse the result of `encode`. Raises `TokenError` for any other input."""
        text = token.strip() if isinstance(token, str) else ""
        abbreviated = repr(token) if len(repr(token)) < 40 else repr(token)[:36] + "..."
        if not text.startswith(_PREFIX):
            raise TokenError(
                f"{abbreviated} is not a token of this version; copy the string that begins with {_PREFIX!r}"
            )
        try:
            packed = base64.b64decode(
                text[len(_PREFIX) :] + "=" * (-len(text[len(_PREFIX) :]) % 4), b"-_", True
            )
            decompressor = zlib.decompressobj()  # zlib's checksum detects corruption
            fingerprint, payload, numbers = json.loads(
                decompressor.decompress(packed, _MAX_DECOMPRESSED_SIZE)
            )
            if not decompressor.eof or decompressor.unused_data or not isinstance(payload, dict):
                raise ValueError
            return cls(payload, _decode_choices(numbers), str(fingerprint))
        except (ValueError, TypeError, binascii.Error, zlib.error):
            raise TokenError(f"the token {abbreviated} is damaged; copy all of it from the report") from None

    def check(self, fingerprint: str) -> None:
        """Raise `TokenError` unless the token was created from source code with `fingerprint`."""
        if fingerprint != self.fingerprint:
            raise TokenError("the token is outdated: the code has changed since it was created; search again")


def _decode_choices(numbers: list[int]) -> list[RecordedChoice]:
    if not all(type(number) is int and number >= 0 for number in numbers):
        raise ValueError
    choices, tick = [], 0
    for tick_delta, kind, target in zip(numbers[::3], numbers[1::3], numbers[2::3], strict=True):
        tick += tick_delta
        choices.append(RecordedChoice(tick, SchedulingChoice(ChoiceKind(kind // 2), target, bool(kind % 2))))
    return choices
