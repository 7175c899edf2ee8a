"""The mutation tool generates valid mutants and kills them, and its verdicts name checks that exist."""

import ast
import random
import re
import sys

import pytest
from checker.mutation import profiling, verdicts
from checker.mutation.mutants import generate_mutants
from checker.mutation.pytest_trial import run_tests
from checker.mutation.trials import run_trial
from checker.seeding import load_bugs, read_pool_sources
from verified_pool.model.scenarios import load_scenarios

SOURCE = """\
class Worker:
    def stop(self):
        self.is_stopped = True

    def wait(self, queue):
        if self.is_stopped:
            return
        self.idle.append(self)
        if queue.entries or self.is_stopped:
            self.wake()
        while not queue.entries:
            self.park()
"""


def test_each_operator_makes_expected_change():
    changes = {}
    for mutant in generate_mutants({"worker": SOURCE}):
        body = mutant.build_source().partition("def wait(self, queue):")[2]
        changes[mutant.operator, mutant.node.lineno, mutant.node.col_offset] = " ".join(body.split())
    assert "return pass if queue.entries" in changes["delete", 8, 8]
    assert "if False: self.wake()" in changes["disable", 9, 11]
    assert "if queue.entries or False:" in changes["drop", 9, 28]
    assert "self.wake() self.idle.append(self) while" in changes["swap", 8, 8]
    assert changes["stale", 9, 28].startswith(
        "if (stale_value := self.is_stopped): return self.idle.append(self) if queue.entries or stale_value:"
    )
    assert changes["stale", 11, 18].endswith("while not stale_value: self.park()")


def test_pool_mutants_cover_every_package_and_compile():
    sources = read_pool_sources()
    mutants = generate_mutants(sources)
    packages = {module.partition(".")[0] for module in sources if "." in module}
    assert packages <= {mutant.module.partition(".")[0] for mutant in mutants}
    for mutant in random.Random(0).sample(mutants, 40):
        source = mutant.build_source()
        compile(source, mutant.module, "exec")
        assert source != ast.unparse(mutant.tree), mutant


def test_key_survives_edit_elsewhere_and_distinguishes_repeats():
    keys = [mutant.key for mutant in generate_mutants({"worker": SOURCE})]
    edited = SOURCE.replace("            self.park()\n", "            self.park()\n        self.wake()\n")
    edited_keys = [mutant.key for mutant in generate_mutants({"worker": f"import os\n{edited}"})]
    assert set(keys) < set(edited_keys)
    assert {"Worker.wait: self.wake() -> pass", "Worker.wait: self.wake() -> pass #2"} <= set(edited_keys)


def test_verdict_is_saved_beside_others_of_its_module(monkeypatch, tmp_path):
    monkeypatch.setattr(verdicts, "VERDICTS_DIRECTORY", tmp_path)
    first, second = generate_mutants({"core.worker": SOURCE})[:2]
    for mutant, detail in [(first, "old"), (second, "other"), (first, "new")]:
        verdicts.save_verdict(mutant, verdicts.Verdict("speed", detail))
    assert verdicts.load_verdicts() == {
        ("core.worker", first.key): ("speed", "new"),
        ("core.worker", second.key): ("speed", "other"),
    }


def list_killers():
    return {v.detail for v in verdicts.load_verdicts().values() if v.category in verdicts.KILLER_CATEGORIES}


def test_each_recorded_killer_exists():
    for name in list_killers() - load_scenarios().keys():
        file, function = re.search(r"(tests/\S+?)::(?:Test\w+::)?(\w+)", name).groups()
        assert f"def {function}(" in (profiling.ROOT / file).read_text("utf-8"), name


def test_each_handshake_has_caught_seeded_bug_or_mutant():
    names = list_killers() | {bug.scenario for bug in load_bugs().values()}
    programs = {name.partition("+")[0] for name in load_scenarios() if name.startswith("handshake/")}
    assert programs - {name.partition("+")[0] for name in names} == set()


def find_mutant(module, key):
    mutants = generate_mutants({module: read_pool_sources()[module]})
    return next(mutant for mutant in mutants if mutant.key.startswith(key))


@pytest.mark.skipif(sys.version_info < (3, 14), reason="the profile needs the branch events of Python 3.14")
def test_profiled_scenario_kills_mutant(monkeypatch, tmp_path):
    selected = {"admit/reuse": load_scenarios()["admit/reuse"]}
    monkeypatch.setattr(profiling, "PROFILE_FILE", tmp_path / "profile.sqlite")
    profiling.profile_scenarios(selected, 1)
    record = run_trial(
        find_mutant("core._pool_core", "PoolCore._try_handoff: unpark(worker.parker) ->"),
        None,
        selected,
        [],
        60,
    )
    assert (record["outcome"], record["killer"]) == ("check", "admit/reuse")


def test_failing_test_is_named_only_on_mutant():
    killer = "tests/pool/test_bad_input.py::test_constructor_rejects_invalid_option[core_workers=True]"
    names = [killer.replace("True", "'2'"), killer]
    mutant = find_mutant("base._validation", "validate_int: isinstance(value, bool) ->")
    assert [run_tests(mutant, names, 60), run_tests(None, names, 60)] == [killer, None]
