"""Locate a source fragment in the pool after its identifiers, formatting or module have changed.

A fragment matches a token sequence that equals it up to a consistent renaming of identifiers. Comments,
docstrings, line breaks, trailing commas and grouping parentheses are ignored. A short fragment such as
`if flag:` matches in many locations, so matches are ranked by how many identifiers kept their spelling and
by how much of the fragment's recorded context (the tokens around it) still agrees.
"""

import ast
import builtins
import keyword
import re
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

CONTEXT_TOKEN_COUNT = 32  # on each side
MIN_AGREEING_TOKENS = 16  # evidence required of a match in which most identifiers are renamed

_TOKEN_PATTERN = re.compile(
    r'''(?P<ignored>\#.*|r?"""(?s:.*?)""")
    |(?P<string>[rbf]{0,2}(?:"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'))
    |(?P<name>[^\W\d]\w*)
    |\d[\w.]*|->|\.\.\.|(?:\*\*|//|<<|>>|[-+*/%&|^<>=!:])=?|[^\s\\]''',
    re.VERBOSE,
)
_FIXED_NAMES = frozenset(keyword.kwlist) | frozenset(dir(builtins))


class AnchorError(LookupError):
    """A fragment has no match, or several equally good matches."""


class Token(NamedTuple):
    key: (
        str  # the text; an attribute is ".name" and a keyword argument "name=", as each is renamed separately
    )
    shape: str  # what a rename preserves
    start: int
    end: int


class Context(NamedTuple):
    """The keys of the tokens on each side of a fragment, and the indentation of its statement."""

    before: tuple[str, ...] = ()
    after: tuple[str, ...] = ()
    indentation: int | None = None


def get_shape(key):
    if key == '""' or key in _FIXED_NAMES or not key.strip(".=").isidentifier():
        return key
    return ".name" if key[0] == "." else "name=" if key[-1] == "=" else "name"


def is_identifier(token):
    return token.shape.strip(".=") == "name"


def tokenize(text):
    """Return the significant tokens of `text`, and the offsets of each pair of grouping parentheses.

    `text` may be a fragment, which the `tokenize` module rejects. An unclosed pair ends at None.
    """
    tokens, groups, open_parentheses = [], [], []
    previous = ""
    for match in _TOKEN_PATTERN.finditer(text):
        key, (start, end) = match.group(), match.span()
        if match.lastgroup == "ignored":
            continue
        if key in (")", "]", "}") and previous == ",":
            tokens.pop()
        is_grouping = False
        if match.lastgroup == "string":
            key = '""'
        elif match.lastgroup == "name" and previous == "." and key != "import":
            key = f".{key}"
        elif match.lastgroup == "name" and re.match(r"=[^=\s]", text[end : end + 2]):
            key = f"{key}="
        elif key == "(":
            follows_operand = previous in (")", "]") or previous.strip(".").isidentifier()
            is_grouping = text[start - 1 : start].isspace() or not follows_operand
            open_parentheses.append((start, is_grouping))
        elif key == ")" and open_parentheses:
            opening, is_grouping = open_parentheses.pop()
            groups += [(opening, start)] * is_grouping
        if not is_grouping:
            tokens.append(Token(key, get_shape(key), start, end))
        previous = key
    return tokens, groups + [(opening, None) for opening, is_grouping in open_parentheses if is_grouping]


class SourceFile:
    def __init__(self, module, text):
        self.module, self.text = module, text
        self.tokens, self.groups = tokenize(text)
        self.shapes = [token.shape for token in self.tokens]
        self.keys = frozenset(token.key for token in self.tokens)

    def get_line_number(self, offset):
        return self.text.count("\n", 0, offset) + 1

    def get_statement_indentation(self, offset):
        """Return the indentation of the logical line that contains `offset`."""
        indentation = depth = position = 0
        for token in _TOKEN_PATTERN.finditer(self.text):
            if token.start() > offset:
                break
            _, newline, spaces = self.text[position : token.start()].rpartition("\n")
            if newline and depth == 0:
                indentation = len(spaces)
            depth += (token.group() in ("(", "[", "{")) - (token.group() in (")", "]", "}"))
            position = token.end()
        return indentation

    def get_function_keys(self, index):
        """Return the keys in the outermost function around token `index`, or else in the whole file."""
        line_number = self.get_line_number(self.tokens[index].start)
        for first, last, keys in _list_functions(self.text):
            if first <= line_number <= last:
                return keys
        return self.keys


@lru_cache(maxsize=256)
def _list_functions(text):
    lines = text.split("\n")
    nodes = [
        node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
    ]
    ranges = sorted((node.lineno, node.end_lineno) for node in nodes)
    return [
        (first, last, frozenset(token.key for token in tokenize("\n".join(lines[first - 1 : last]))[0]))
        for first, last in ranges
    ]


load_source_file = lru_cache(maxsize=512)(SourceFile)


@dataclass(frozen=True)
class Match:
    file: SourceFile
    start_index: int
    end_index: int
    renaming: dict[str, str]

    @property
    def span(self):
        return self.file.tokens[self.start_index].start, self.file.tokens[self.end_index - 1].end

    def format_location(self):
        return f"{self.file.module}:{self.file.get_line_number(self.span[0])}"

    def get_context(self):
        tokens = self.file.tokens
        before = tokens[max(0, self.start_index - CONTEXT_TOKEN_COUNT) : self.start_index]
        after = tokens[self.end_index : self.end_index + CONTEXT_TOKEN_COUNT]
        indentation = self.file.get_statement_indentation(self.span[0])
        return Context(tuple(t.key for t in before), tuple(t.key for t in after), indentation)

    def count_agreeing_context(self, context):
        """Count the tokens of `context` whose shape agrees, outwards up to the first difference.

        An identifier that also kept its spelling counts twice.
        """
        count, tokens = 0, self.file.tokens
        for keys, indexes in (
            (reversed(context.before), range(self.start_index - 1, -1, -1)),
            (context.after, range(self.end_index, len(tokens))),
        ):
            for key, index in zip(keys, indexes, strict=False):
                if get_shape(key) != tokens[index].shape:
                    break
                count += 1 + (key == tokens[index].key and is_identifier(tokens[index]))
        return count


def _find_structural_matches(file, pattern):
    shapes = [token.shape for token in pattern]
    for start, shape in enumerate(file.shapes):
        if shape == shapes[0] and file.shapes[start : start + len(shapes)] == shapes:
            pairs = {
                (old.key, file.tokens[start + i].key) for i, old in enumerate(pattern) if is_identifier(old)
            }
            renaming = dict(pairs)
            if len(pairs) == len(renaming) == len(set(renaming.values())):
                yield Match(file, start, start + len(shapes), renaming)


def find_best_match(files, module, fragment, context=None):
    """Return the best match of `fragment` in `files`, preferring `module`. Raises AnchorError."""
    pattern, _ = tokenize(fragment)
    if not pattern:
        raise AnchorError(f"{fragment!r} contains no code")
    ranked = []
    for file in files:
        for match in _find_structural_matches(file, pattern):
            renamed = [old for old, new in match.renaming.items() if old != new]
            kept_count = len(match.renaming) - len(renamed)
            context_count = match.count_agreeing_context(context or Context())
            if len(renamed) > kept_count and len(pattern) + context_count < MIN_AGREEING_TOKENS:
                continue
            if renamed and not file.get_function_keys(match.start_index).isdisjoint(renamed):
                continue  # the old identifier is still in use, so this is different code and not a rename
            is_in_module = file.module == module
            is_literal = is_in_module and file.text.startswith(fragment, match.span[0] - pattern[0].start)
            ranked.append(((is_literal, 4 * kept_count + context_count, is_in_module), match))
    has_literal_match = any(rank[0] for rank, _ in ranked)
    if not has_literal_match and any(file.module == module and fragment in file.text for file in files):
        raise AnchorError(
            f"{fragment!r} starts or ends inside a token, an attribute access, a comment or a "
            "parenthesized expression; extend the fragment"
        )
    if not ranked:
        raise AnchorError(f"{fragment!r} has no match in the pool")
    best_rank = max(rank for rank, _ in ranked)
    best = [match for rank, match in ranked if rank == best_rank]
    if len(best) > 1:
        locations = ", ".join(match.format_location() for match in best[:5])
        raise AnchorError(f"{fragment!r} matches equally well at {locations}; extend the fragment")
    return best[0]


def find_renamed_identifier(files, key, context):
    """Return the current key of the identifier `key`, whose occurrence had `context`. Raises AnchorError."""
    counts = {}
    for file in files:
        for index, shape in enumerate(file.shapes):
            if shape == get_shape(key):
                count = Match(file, index, index + 1, {}).count_agreeing_context(context)
                new_key = file.tokens[index].key
                counts[new_key] = max(count, counts.get(new_key, 0))
    best_count = max(counts.values(), default=0)
    best = [new_key for new_key, count in counts.items() if count == best_count]
    if best_count < MIN_AGREEING_TOKENS or len(best) > 1:
        raise AnchorError(f"the replacement uses {key!r}, which the pool no longer has")
    return best[0]


def rename_identifiers(text, renaming):
    for token in reversed(tokenize(text)[0]):
        if token.key in renaming:
            text = text[: token.start] + renaming[token.key].strip(".=") + text[token.end :]
    return text


def compute_replacements(match, fragment, replacement):
    """Return the (start, end, text) changes to `match.file` that put `replacement` where `fragment` is."""
    text, (start, end) = match.file.text, match.span
    pattern, groups = tokenize(fragment)
    if text.startswith(fragment, start - pattern[0].start):
        return [(start - pattern[0].start, start - pattern[0].start + len(fragment), replacement)]
    # A pair of grouping parentheses that crosses an end of the fragment is removed, on both sides.
    for opening, closing in reversed(tokenize(replacement)[1]):
        if closing is None and any(closing is None for _, closing in groups):
            replacement = replacement[:opening] + replacement[opening + 1 :]
    outer_start, outer_end, removed = start, end, set()
    for opening, closing in match.file.groups:
        if (start <= opening < end) != (start <= closing < end):
            outer_start, outer_end = min(outer_start, opening), max(outer_end, closing + 1)
            removed |= {opening, closing}

    def join_lines(first, last):
        parts = _TOKEN_PATTERN.finditer(text, first, last)
        return " ".join(p.group() for p in parts if p.lastgroup != "ignored" and p.start() not in removed)

    parts = join_lines(outer_start, start), replacement.strip(), join_lines(end, outer_end)
    return [(outer_start, outer_end, " ".join(filter(None, parts)))]
