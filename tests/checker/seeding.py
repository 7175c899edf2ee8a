"""Seed a bug in the pool's source, in memory only. Each module in `bugs/` lists its bugs in `BUGS`.

python tests/checker/seeding.py BUG check    # run any command of verified-pool on the pool with that bug
python tests/checker/seeding.py --verify     # list the bugs whose fragments do not resolve
python tests/checker/seeding.py --update     # respell renamed fragments, and record their context
"""

import ast
import importlib
import json
import re
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path

if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).parents[1])

from checker.anchoring import (
    AnchorError,
    Context,
    Match,
    compute_replacements,
    find_best_match,
    find_renamed_identifier,
    is_identifier,
    load_source_file,
    rename_identifiers,
    tokenize,
)

POOL_DIRECTORY = Path(__file__).parents[2] / "pool"
BUGS_DIRECTORY = Path(__file__).with_name("bugs")
CONTEXTS_FILE = BUGS_DIRECTORY / "contexts.json"


@cache
def read_pool_sources():
    """Return the text of each module of the pool, by its name below `verified_pool`."""
    return {
        ".".join(path.relative_to(POOL_DIRECTORY).with_suffix("").parts): path.read_text(encoding="utf-8")
        for path in sorted(POOL_DIRECTORY.rglob("*.py"))
    }


def load_source_files(sources=None):
    return [load_source_file(module, text) for module, text in (sources or read_pool_sources()).items()]


def encode_context(context):
    return [" ".join(context.before), " ".join(context.after), context.indentation]


def decode_context(before, after, indentation):
    return Context(tuple(before.split()), tuple(after.split()), indentation)


def write_json_lines(path, entries):
    """Write a JSON object with one entry per line, so that concurrent changes merge."""
    lines = [f"{json.dumps(key)}: {json.dumps(entries[key])}" for key in sorted(entries)]
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")


@cache
def load_contexts():
    return json.loads(CONTEXTS_FILE.read_text(encoding="utf-8"))


@dataclass(frozen=True)
class Edit:
    """Replace the fragment `old` with `new`. Only function bodies may change.

    `module`, a name below `verified_pool` such as "queues._storage", is where `old` is searched for first.
    """

    module: str
    old: str
    new: str

    @property
    def key(self):
        return f"{self.module}: {self.old} -> {self.new}"

    def resolve(self, files, contexts):
        """Return the match of `old`, and this edit in the current spelling and indentation."""
        recorded = {key: decode_context(*value) for key, value in contexts.get(self.key, {}).items()}
        context = recorded.pop("", Context())
        match = find_best_match(files, self.module, self.old, context)
        renaming = dict(match.renaming)
        for key, identifier_context in recorded.items():
            if not any(key in file.keys for file in _get_scope(files, match, key)):
                renaming[key] = find_renamed_identifier(files, key, identifier_context)
        old, new = (rename_identifiers(text, renaming) for text in (self.old, self.new))
        if context.indentation is not None:
            shift = match.get_context().indentation - context.indentation
            old, new = (_shift_indentation(text, shift) for text in (old, new))
        return match, Edit(match.file.module, old, new)

    def record_contexts(self, files, match):
        """Return the context of `old` under the key "", and of each pool identifier that only `new` uses."""
        contexts = {"": encode_context(match.get_context())}
        old_keys = {token.key for token in tokenize(self.old)[0]}
        for key in sorted({t.key for t in tokenize(self.new)[0] if is_identifier(t)} - old_keys):
            occurrences = [
                ((file is not match.file, abs(index - match.start_index)), Match(file, index, index + 1, {}))
                for file in _get_scope(files, match, key)
                for index, token in enumerate(file.tokens)
                if token.key == key
            ]
            if occurrences:
                contexts[key] = encode_context(min(occurrences, key=lambda pair: pair[0])[1].get_context())
        return contexts


def _get_scope(files, match, key):
    """Return the files that may use the identifier `key`: a variable belongs to its own module."""
    return [match.file] if key.isidentifier() else files


def _shift_indentation(text, shift):
    return re.sub(r"(?m)^ {2,}", lambda spaces: " " * (len(spaces.group()) + shift), text)


class Bug:
    """A set of edits that `scenario` quickly reports as a violation of the property `caught_by`."""

    def __init__(self, name, scenario, caught_by, *edits):
        self.name, self.scenario, self.caught_by, self.edits = name, scenario, caught_by, edits

    def sources(self, pool_sources=None, contexts=None):
        """Return the edited text of each affected module, by its full name. Raises AnchorError."""
        files, changes = load_source_files(pool_sources), {}
        for edit in self.edits:
            try:
                match, current = edit.resolve(files, load_contexts() if contexts is None else contexts)
            except AnchorError as error:
                raise AnchorError(f"bug {self.name}: {error}") from None
            changes.setdefault(match.file, []).extend(compute_replacements(match, current.old, current.new))
        sources = {}
        for file, replacements in changes.items():
            text = file.text
            for start, end, replacement in sorted(replacements, reverse=True):
                text = text[:start] + replacement + text[end:]
            try:
                ast.parse(text)
            except SyntaxError as error:
                raise AnchorError(f"bug {self.name}: the edited {file.module} is invalid: {error}") from None
            sources[f"verified_pool.{file.module}"] = text
        return sources


def load_bugs():
    paths = sorted(BUGS_DIRECTORY.glob("*.py"))
    modules = [importlib.import_module(f"checker.bugs.{path.stem}") for path in paths]
    return {bug.name: bug for module in modules for bug in module.BUGS}


def verify_bugs(bugs):
    """Print each bug that does not resolve, and each edit that resolves only after a rename or a move."""
    files, failure_count = load_source_files(), 0
    for bug in bugs.values():
        try:
            bug.sources()
        except LookupError as error:
            failure_count += 1
            print(f"UNRESOLVED {error}")
            continue
        for edit in bug.edits:
            match, current = edit.resolve(files, load_contexts())
            if current != edit:
                print(f"followed   bug {bug.name}: {current.old!r} at {match.format_location()}")
    print(f"{len(bugs) - failure_count} of {len(bugs)} bugs resolve")
    return failure_count > 0


def _respell_edits(path, replacements):
    """Rewrite each `Edit(...)` call in the bug module `path` whose value is a key of `replacements`."""
    data = path.read_bytes()
    namespace = vars(importlib.import_module(f"checker.bugs.{path.stem}"))
    line_offsets = [0, *(newline.end() for newline in re.finditer(b"\n", data))]
    calls = [
        n for n in ast.walk(ast.parse(data)) if isinstance(n, ast.Call) and ast.unparse(n.func) == "Edit"
    ]
    for call in sorted(calls, key=lambda call: (call.lineno, call.col_offset), reverse=True):
        edit = eval(ast.unparse(call), namespace)
        if current := replacements.get(edit.key):
            start = line_offsets[call.lineno - 1] + call.col_offset
            end = line_offsets[call.end_lineno - 1] + call.end_col_offset
            source = f"Edit({current.module!r}, {current.old!r}, {current.new!r})"
            data = data[:start] + source.encode() + data[end:]
    path.write_bytes(data)


def update_bugs(bugs):
    """Respell the edits that resolve only after a rename or a move, and record every edit's context."""
    files, old_contexts, contexts, replacements = load_source_files(), load_contexts(), {}, {}
    for edit in (edit for bug in bugs.values() for edit in bug.edits):
        try:
            match, current = edit.resolve(files, old_contexts)
        except LookupError as error:
            print(f"UNRESOLVED {error}")
            contexts[edit.key] = old_contexts.get(edit.key, {})
            continue
        contexts[current.key] = current.record_contexts(files, match)
        if current.key != edit.key:
            replacements[edit.key] = current
    for path in BUGS_DIRECTORY.glob("*.py") if replacements else ():
        _respell_edits(path, replacements)
    write_json_lines(CONTEXTS_FILE, contexts)
    print(f"respelled {len(replacements)} edits; run `ruff format {BUGS_DIRECTORY}`")


def main(arguments):
    bugs = load_bugs()
    if arguments == ["--verify"]:
        return verify_bugs(bugs)
    if arguments == ["--update"]:
        return update_bugs(bugs)
    if len(arguments) < 2 or arguments[0] not in bugs:
        return f"{__doc__}\nThe bugs are: {', '.join(bugs)}"
    from verified_pool.model.cli import main as run_command  # not needed, and slow, for the other commands

    return run_command(arguments[1:], sources=bugs[arguments[0]].sources())


if __name__ == "__main__":
    from checker import seeding  # the bug modules import this module under that name

    sys.exit(seeding.main(sys.argv[1:]))
