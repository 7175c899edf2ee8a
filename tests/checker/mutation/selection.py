"""Choose the scenarios or the tests that are most likely to kill a mutant soon."""

import ast
from collections import Counter, defaultdict
from itertools import chain, zip_longest

from checker.mutation.profiling import PREEMPTION, load_events

REORDERING_OPERATORS = ("swap", "stale")
_STARTUP_SECONDS = 0.03  # of a scenario or a test


def _list_line_offsets(mutant):
    """Return the lines, from the function's first, that a scenario or a test must reach to be affected."""
    line_numbers = set()
    for node in mutant.edit:
        last_node = getattr(node, "test", node)
        line_numbers.update(range(node.lineno, last_node.end_lineno + 1))
    for node in ast.walk(mutant.function):
        if isinstance(node, ast.If) and (node.test is mutant.node or node in mutant.edit):
            line_numbers.add(node.body[0].lineno)
    return {line_number - mutant.function.lineno for line_number in line_numbers}


def count_nearby_kills(mutant, results):
    """Return a weight for each scenario and test that has killed a mutant, highest in the same function."""
    weights = Counter()
    for result in results:
        if killer := result.get("killer"):
            is_same_module = result["module"] == mutant.module
            is_same_function = is_same_module and result["function"] == mutant.function_name
            weights[killer] += 0.02 + 0.5 * is_same_module + 4 * is_same_function
    return weights


def rank_candidates(mutant, kind, kill_weights):
    """Return (name, event) for each "scenario" or "test" that reaches an event on the mutant's lines.

    The events take turns, the rarest first: a mutant often differs only in one outcome of a branch.
    """
    line_offsets, groups = _list_line_offsets(mutant), defaultdict(list)
    for name, events in load_events(f"{mutant.module}:{mutant.function_name}", kind).items():
        for event in events:
            if event.line_offset in line_offsets:
                groups[event.line_offset, event.label].append((name, event))

    def sort_group(group):
        family_counts, costs = Counter(), {}
        for name, event in sorted(group, key=lambda candidate: candidate[1].seconds):
            family = name.partition("::" if kind == "test" else "/")[0]
            family_counts[family] += 1
            seconds = event.seconds + _STARTUP_SECONDS
            costs[name] = seconds * family_counts[family] ** 0.5 / (1 + kill_weights[name])
        return sorted(group, key=lambda candidate: costs[candidate[0]])

    def get_priority(key):
        return (key[1] == PREEMPTION) != (mutant.operator in REORDERING_OPERATORS), len(groups[key])

    rounds = zip_longest(*(sort_group(groups[key]) for key in sorted(groups, key=get_priority)))
    return list(filter(None, chain.from_iterable(rounds)))
