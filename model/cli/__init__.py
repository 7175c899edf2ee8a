"""The `verified-pool` command. It imports a checker only when asked, so that it starts without the extra."""

from __future__ import annotations

import argparse
import importlib.util
import os
import random
import shlex
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from .exit_status import BAD_USAGE, INCONCLUSIVE


def _create_number_parser(
    convert: Callable[[str], float], minimum: float, rule: str
) -> Callable[[str], float]:
    def parse(text: str) -> float:
        try:
            if minimum <= convert(text) < float("inf"):
                return convert(text)
        except ValueError:
            pass
        raise argparse.ArgumentTypeError(f"must be {rule}, not {text!r}")

    return parse


def _create_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="verified-pool",
        description="Check the thread pool that you import.",
        epilog="Exit status: 0 holds, 1 violated, 2 bad usage, 3 inconclusive.",
    )
    commands = parser.add_subparsers(dest="command", required=True)
    fuzz = commands.add_parser("fuzz", help="sample calls and schedules on the real pool")
    check = commands.add_parser(
        "check", help="search the model and the real pool exhaustively, within bounds"
    )
    prove = commands.add_parser("prove", help="prove the ctl arithmetic and the model, for any sizes")
    replay = commands.add_parser("replay", help="run one counterexample again, step by step")

    seconds = _create_number_parser(float, 1e-9, "a number of seconds above 0")
    fuzz.add_argument("--seed", type=int, metavar="N", help="default: a new one")
    fuzz.add_argument("--seconds", type=seconds, default=30, metavar="S", help="default: 30")
    check.add_argument(
        "--seconds", type=seconds, metavar="S", help="stop then, as inconclusive; default: no limit"
    )
    check.add_argument(
        "--deeper",
        type=_create_number_parser(int, 0, "an integer, 0 or more"),
        default=0,
        metavar="N",
        help="allow N more preemptions in each scenario",
    )
    replay.add_argument("token", metavar="TOKEN", help="from the last line of a counterexample")
    for command in (check, prove):
        command.add_argument(
            "--only", action="append", default=[], metavar="PATTERN", help="by name, with * as a wildcard"
        )
    for command in (fuzz, check):
        command.add_argument(
            "--jobs",
            type=_create_number_parser(int, 1, "an integer, 1 or more"),
            default=min(8, getattr(os, "process_cpu_count", os.cpu_count)() or 1),
            metavar="N",
            help="processes; default: one for each core, up to 8",
        )
    prove.add_argument("--spec", action="append", default=[], metavar="FILE", help="more invariants")
    for command in (fuzz, check, replay):
        command.add_argument(
            "--spec",
            action="append",
            default=[],
            metavar="FILE",
            help="more properties, operations and scenarios",
        )
        command.add_argument("--pool", metavar="module:Class", help="a subclass to check")
    return parser


def _run_command(arguments: argparse.Namespace, sources: Mapping[str, str]) -> int:
    from ..properties.check_target import load_target

    if arguments.command == "prove":
        from .prove import prove

        return prove(load_target(None, arguments.spec, sources).properties, arguments.only)
    load = partial(load_target, arguments.pool, arguments.spec, sources)
    repeated_options = [f"--pool={arguments.pool}"] * bool(arguments.pool) + [
        f"--spec={path}" for path in arguments.spec
    ]
    options = "".join(f"{shlex.quote(option)} " for option in repeated_options)
    if arguments.command == "fuzz":
        from .fuzz import fuzz

        seed = random.randrange(10**6) if arguments.seed is None else arguments.seed
        return fuzz(load, seed, arguments.seconds, arguments.jobs, options)
    if arguments.command == "check":
        from .check import check

        limits = {name: getattr(arguments, name) for name in ("seconds", "deeper", "jobs")}
        return check(load, arguments.only, options=options, **limits)
    from .replay import replay

    return replay(load(), arguments.token, options)


def main(argv: Sequence[str] | None = None, *, sources: Mapping[str, str] | None = None) -> int:
    """Run the command and return its exit status. `sources` replaces modules' source, to seed a bug."""
    arguments = _create_parser().parse_args(argv)
    required = ["greenlet", "hypothesis"] + ["crosshair"] * (arguments.command == "prove")
    missing = [name for name in required if importlib.util.find_spec(name) is None]
    if missing:
        advice = "install the checker with: pip install 'verified-pool[verify]'"
        print(f"verified-pool {arguments.command} needs {', '.join(missing)}; {advice}", file=sys.stderr)
        return BAD_USAGE

    from ..engine import ScenarioError, TokenError, escape_controls
    from ..properties.checker import UsageError
    from .output import print_line

    try:
        return _run_command(arguments, sources or {})
    except (UsageError, TokenError) as error:
        print(f"verified-pool: error: {escape_controls(error)}", file=sys.stderr)
        return BAD_USAGE
    except ScenarioError as error:
        print_line(f"INCONCLUSIVE: {escape_controls(error)}")
    except KeyboardInterrupt:
        print_line("INCONCLUSIVE: interrupted")
    except BrokenPipeError:  # as from `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the flush at exit fails too
    return INCONCLUSIVE
