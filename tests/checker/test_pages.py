"""The parts of the manual that the checker generates are current. A failure prints the new text.

python tests/checker/test_pages.py     # regenerates the table in docs/properties.md
"""

import re
from pathlib import Path

from verified_pool.model.machine.termination import format_lifecycle_diagram
from verified_pool.model.properties.loader import load_builtin_properties
from verified_pool.specs import PoolState, PropertyKind

DOCS = Path(__file__).parents[2] / "docs"
PAGE = (DOCS / "verification.md").read_text("utf-8")
PROPERTIES_PATH = DOCS / "properties.md"


def format_properties_page():
    introduction = PROPERTIES_PATH.read_text("utf-8").partition("| Property |")[0]
    listed = [p for p in load_builtin_properties() if p.kind is not PropertyKind.SOMETIMES]
    rows = [f"| `{p.name}` | {p.kind.value} | {p.description} |" for p in listed]
    return introduction + "\n".join(["| Property | When | Says |", "|---|---|---|", *rows, ""])


def normalize_trace(trace):
    """Remove what any edit to the pool changes: line numbers, padding and the token."""
    return re.sub(r" +", " ", re.sub(r":\d+|vp1-\S+|\d+ properties", "", trace))


def test_lifecycle_diagram_matches_model():
    assert f"```mermaid\n{format_lifecycle_diagram()}\n```" in (DOCS / "design.md").read_text("utf-8"), (
        format_lifecycle_diagram()
    )


def test_page_lists_each_property_with_description():
    assert PROPERTIES_PATH.read_text("utf-8") == format_properties_page(), __doc__


def test_stranded_task_trace_matches_output(command):
    from checker.seeding import load_bugs  # not importable when this file runs as a script

    arguments, documented = re.search(
        r"\$ python tests/checker/seeding.py stranded-task (.*?)\n(.*?)```", PAGE, re.S
    ).groups()
    status, output = command(*arguments.split(), sources=load_bugs()["stranded-task"].sources())
    assert (status, normalize_trace(documented)) == (1, normalize_trace(output)), output


def test_readme_trace_is_part_of_checked_trace():
    readme = (DOCS.parent / "README.md").read_text("utf-8")
    assert re.search(r"```console\n(VIOLATED.*?)```", readme, re.S)[1] in PAGE


def test_documented_state_fields_exist():
    table = (DOCS / "invariants.md").read_text("utf-8").partition("## The state")[2].partition("\n## ")[0]
    names = [
        name for cell in re.findall(r"^\| (`.*?) \|", table, re.M) for name in re.findall(r"`(\w+)", cell)
    ]
    assert names and [name for name in names if not hasattr(PoolState, name)] == []


if __name__ == "__main__":
    PROPERTIES_PATH.write_text(format_properties_page(), "utf-8")
