"""`prove`: attempt each selected proof and print its result."""

from __future__ import annotations

from collections.abc import Sequence
from time import monotonic

from verified_pool.specs import Property, PropertyKind

from ..proof.result import ProofStatus
from ..proof.runner import list_proofs
from ..properties.checker import UsageError
from ..properties.loader import load_builtin_properties
from ..reporting.trace import escape_controls
from .exit_status import HOLDS, INCONCLUSIVE, VIOLATED
from .output import print_line, print_progress
from .selection import select_names


def prove(properties: Sequence[Property], only: Sequence[str] = ()) -> int:
    """Run the proofs that match `only`, or all, including those of the user's invariants in `properties`."""
    builtin_names = {p.name for p in load_builtin_properties()}
    user_properties = [p for p in properties if p.name not in builtin_names]
    skipped = [p.name for p in user_properties if p.kind is not PropertyKind.ALWAYS]
    if skipped and len(skipped) == len(user_properties):
        raise UsageError(
            f"--spec defines no @invariant, which is all that prove attempts; `check` covers {skipped[0]}"
        )
    proofs, statuses, start_time = list_proofs(user_properties), {}, monotonic()
    names = select_names(only, proofs, "proof")
    for name in names:
        print_progress(f"prove: {name}")
        statuses[name], detail = proofs[name]()
        print_line(escape_controls(f"  {statuses[name].value:7} {name:{max(map(len, names))}}  {detail}"))
    if skipped:
        print_line(f"  not attempted, because they are not invariants: {', '.join(skipped)}")
    for status, verdict, exit_status in (
        (ProofStatus.REFUTED, "VIOLATED", VIOLATED),
        (ProofStatus.UNKNOWN, "INCONCLUSIVE", INCONCLUSIVE),
    ):
        if failed := [name for name in names if statuses[name] is status]:
            print_line(f"{verdict}: {', '.join(failed)}")
            return exit_status
    print_line(f"PROVED for any sizes: {len(names)} proofs, {monotonic() - start_time:.0f} s")
    return HOLDS
