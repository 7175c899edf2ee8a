"""Short programs that each put a pool in one state, race two or three calls, and have one correct result.

Only the race has preemptions, so a search is cheap. The result is read as soon as no thread can run,
before a later call or a timeout could make up for a lost wake-up.
The modules of this package are discovered automatically.
"""

import sys

from ...properties.loader import import_submodules
from .runner import HANDSHAKES, HandshakeWorkload

__all__ = ["HANDSHAKES", "HandshakeWorkload"]

_MODULES = list(import_submodules(sys.modules[__name__]))  # each adds its programs to `HANDSHAKES`
