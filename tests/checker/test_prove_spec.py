"""`prove --spec` proves a user's invariant, or explains why it could not, and never proves a false one."""

import re
from pathlib import Path

import pytest

pytest.importorskip("crosshair")

from verified_pool.model.proof.predicates import translate_property
from verified_pool.model.proof.symbolic import Solver, UnsupportedError, z3
from verified_pool.specs import Status, invariant

PAGE = (Path(__file__).parents[2] / "docs" / "proofs.md").read_text("utf-8")


def test_manual_example_prints_shown_output(command, tmp_path):
    (tmp_path / "mine.py").write_text(re.search(r"```python\n(.*?)```", PAGE, re.S)[1])
    arguments, shown = re.search(r"\$ verified-pool (prove --spec .*?)\n(.*?)```", PAGE, re.S).groups()
    status, output = command(*arguments.replace("'", "").split())
    assert status == 3
    assert [line.split()[:2] for line in output.splitlines()] == [
        line.split()[:2] for line in shown.splitlines()
    ]
    assert "rule resize" in output


def test_results_for_mixed_spec(command, tmp_path):
    (tmp_path / "mine.py").write_text("""
from verified_pool import RunState
from verified_pool.specs import eventually, invariant, state_field

@invariant
def never_stops(s):
    return s.run_state is not RunState.STOP

@invariant
def relies_on_never_stops(before, after):
    return before.run_state is not RunState.STOP

@invariant
def false_at_first(s):
    return s.worker_count > 0

@state_field
def pause_count(pool):
    return 0

@invariant
def reads_state_field(s):
    return s.pause_count == 0

@eventually
def is_quiet(s):
    return s.at_rest
""")
    status, output = command("prove", "--spec", "mine.py", "--only", "spec/*")
    assert status == 1
    assert re.search(r"UNKNOWN spec/never_stops .* 'shutdown_now' \(run_state \w+ -> STOP", output), output
    assert re.search(r"UNKNOWN spec/relies_on_never_stops ", output)
    assert re.search(r"FALSE   spec/false_at_first +false of a new pool with worker_count=0", output)
    assert re.search(r"UNKNOWN spec/reads_state_field +could not prove it: it reads", output)
    assert "not invariants: is_quiet" in output


def test_spec_without_invariant_is_usage_error(command, tmp_path):
    (tmp_path / "mine.py").write_text(
        "from verified_pool.specs import sometimes\n@sometimes\ndef is_busy(s):\n    return len(s.held) > 0\n"
    )
    status, output = command("prove", "--spec", "mine.py")
    assert (status, "defines no @invariant" in output) == (2, True)


def test_identity_test_on_comparison_is_not_vacuous():
    (formula,) = translate_property(invariant(lambda s: (len(s.queue) > 5) is not True))
    assert Solver().is_satisfiable(z3.Not(formula))


def loop_until_zero(s):
    count = s.worker_count
    while count:
        count -= 1
    return True


def hide_error(s):
    try:
        return s.at_rest
    except Exception:
        return True


# Each of these would look true if only one task were considered, or if a field kept its default.
@pytest.mark.parametrize(
    ("predicate", "reason"),
    [
        (lambda s: sum(s.runs) <= 1, "iterates over tasks"),
        (lambda s: all(len(list(tasks)) <= 1 for tasks in (s.queue, s.held)), "iterates over tasks"),
        (lambda s: all(index == 0 for index, _ in enumerate(s.queue)), "iterates over tasks"),
        (lambda s: all(a == b for a in s.held for b in s.held), "iterates over tasks"),
        (lambda s: all(all(a == b for b in s.held) for a in s.held), "nests two quantifiers"),
        (lambda s: all(r == 0 for r in s.runs) or all(r == 1 for r in s.runs), "not a statement about every"),
        (lambda s: not s.held or any(t is Status.RUNNING for t in s.status), "not a statement about every"),
        (lambda s: all(task == 0 for task in s.held), "compared with a number"),
        (lambda s: all(task not in {5} for task in s.held), "task id is hashed"),
        (lambda before, after: before != after, "whole states"),
        (lambda s: s.runs[0] <= 1, "constant id"),
        (lambda s: s.queue != (1, 0), "as a whole"),
        (lambda s: not s.queue or s.queue[0] not in s.held, "order is not modelled"),
        (lambda s: len(s.having(Status.PENDING)) >= 1, "counts the PENDING tasks"),
        (lambda s: s.stats is None, "reads the field 'stats'"),
        (lambda s: s.worker_count in {0, 1}, "is hashed"),
        (lambda s: s.worker_count, "must return a bool"),
        (loop_until_zero, "unbounded loop"),
        (hide_error, "reads the field 'at_rest'"),
    ],
)
def test_predicate_outside_supported_form_is_rejected(predicate, reason):
    with pytest.raises(UnsupportedError, match=reason):
        translate_property(invariant(predicate))
