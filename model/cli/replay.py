"""`replay`: run the counterexample in a token again, and show every step of it."""

from __future__ import annotations

from .. import engine
from ..fuzz import tokens
from ..properties.check_target import CheckTarget
from ..properties.checker import UsageError
from ..properties.counterexample import Counterexample
from ..scenarios import load_scenarios
from .exit_status import HOLDS, VIOLATED
from .output import print_line


def replay_token(target: CheckTarget, text: str) -> Counterexample | None:
    """The counterexample that the token leads to. None if its run no longer fails."""
    token = engine.Token.decode(text)
    if "explore" in token.payload:
        raise UsageError(
            "this token was made by explore, and needs your scenario; "
            'pass it as explore(scenario, replay="vp1-...") or @every_schedule(replay="vp1-...")'
        )
    needed = token.payload.get("property")
    if needed is not None and needed not in [p.name for p in target.properties]:
        raise UsageError(f"the token is for the property {needed!r}; give the --spec file that defines it")
    try:
        if tokens.PAYLOAD_KEY in token.payload:
            return tokens.decode_scenario(target, token).replay(target, token)
        return load_scenarios(target)[token.payload["scenario"]].replay(target, token)
    except KeyError as error:
        raise engine.TokenError(f"the token is outdated: this checker has no {error}; search again") from None
    except engine.Nondeterministic:
        raise engine.TokenError("the token is outdated: its run no longer fails where it did") from None
    except engine.TokenError as error:
        raise engine.TokenError(f"{error}, or give the same --pool as then") from None


def replay(target: CheckTarget, text: str, options: str = "") -> int:
    """Run the command. `options` go into the `replay` command that ends the report."""
    counterexample = replay_token(target, text)
    if counterexample is None:
        print_line("HOLDS on this run")
        return HOLDS
    print_line(counterexample.format(options, every_step=True))
    return VIOLATED
