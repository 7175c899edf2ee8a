"""A seeded bug applies at the same location after the pool is renamed, reformatted or rearranged."""

import ast
import textwrap

import pytest
from checker.anchoring import AnchorError, is_identifier, rename_identifiers, tokenize
from checker.seeding import Bug, Edit, load_bugs, load_contexts, load_source_files, read_pool_sources

SOURCE = """\
class Queue:
    def put(self, item):
        if self.closed:
            return False
        self.items.append(item)
        self.notify(self.consumers)
        return True

    def take(self, timeout):
        if self.paused:
            self.wait(timeout)
        item = self.items.pop() if self.items and not self.closed else None
        return item
"""


def record_contexts(bugs, sources):
    files = load_source_files(sources)
    edits = [edit for bug in bugs for edit in bug.edits]
    return {edit.key: edit.record_contexts(files, edit.resolve(files, {})[0]) for edit in edits}


def apply_edit(old, new, sources):
    """Record the edit against SOURCE, and apply it to `sources`."""
    bug = Bug("example", "", "", Edit("queue", old, new))
    return bug.sources(sources, record_contexts([bug], {"queue": SOURCE}))


def assert_same_syntax(actual, expected):
    assert ast.unparse(ast.parse(actual)) == ast.unparse(ast.parse(expected))


def test_every_bug_applies_at_same_location_after_all_identifiers_are_renamed():
    sources, files = read_pool_sources(), load_source_files()
    keys = {token.key for file in files for token in file.tokens if is_identifier(token)}
    renaming = {key: key.strip(".=") + "_renamed" for key in keys}
    renamed_sources = {f"moved.{name}": rename_identifiers(text, renaming) for name, text in sources.items()}
    renamed_files = load_source_files(renamed_sources)
    for edit in (edit for bug in load_bugs().values() for edit in bug.edits):
        expected, edit = edit.resolve(files, load_contexts())
        contexts = {edit.key: edit.record_contexts(files, expected)}
        actual, renamed_edit = edit.resolve(renamed_files, contexts)
        assert (actual.file.module, actual.start_index) == (f"moved.{edit.module}", expected.start_index), (
            edit
        )
        used_keys = {token.key for token in tokenize(renamed_edit.new)[0]}
        assert not used_keys & contexts[edit.key].keys(), edit


def test_renaming_is_applied_to_replacement():
    renaming = {".paused": "suspended", ".closed": "is_closed", "self": "this"}
    renamed = rename_identifiers(SOURCE, renaming)
    edited = apply_edit("if self.paused:", "if self.paused or self.closed:", {"queue": renamed})
    expected = renamed.replace("if this.suspended:", "if this.suspended or this.is_closed:")
    assert edited == {"verified_pool.queue": expected}


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("item = self.items.pop() if", "item = self.items[0] if"),
        ("self.closed else None\n        return item", "self.paused else None\n        return item"),
        ("self.notify(self.consumers)", "pass"),
    ],
)
def test_edit_survives_reformatting(old, new):
    reformatted = SOURCE.replace("item = self", "item = (  # comment\n            self")
    reformatted = reformatted.replace(" else None", "\n            else None\n        )")
    reformatted = reformatted.replace("(self.consumers)", "(\n            self.consumers,\n        )")
    assert_same_syntax(
        apply_edit(old, new, {"queue": reformatted})["verified_pool.queue"], SOURCE.replace(old, new)
    )


def test_edit_follows_method_moved_to_function_in_other_module():
    remainder, _, method = SOURCE.partition("    def take")
    function = textwrap.dedent("    def take" + method)
    edited = apply_edit(
        "self.wait(timeout)",
        "self.wait(timeout)\n            return None",
        {"queue": remainder, "take": function},
    )
    assert edited == {
        "verified_pool.take": function.replace("wait(timeout)", "wait(timeout)\n        return None")
    }


def test_deleted_code_is_an_error():
    without_notify = SOURCE.replace("        self.notify(self.consumers)\n", "")
    with pytest.raises(AnchorError, match=r"bug example: .* has no match"):
        apply_edit("self.notify(self.consumers)", "pass", {"queue": without_notify})


def test_tie_is_an_error_that_lists_locations():
    with pytest.raises(AnchorError, match="matches equally well at queue:3, queue:12"):
        Bug("example", "", "", Edit("queue", "self.closed", "True")).sources({"queue": SOURCE}, {})
