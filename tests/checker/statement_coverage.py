"""Measure the share of the pool's schedulable statements that `check` and `fuzz` execute. Needs Python 3.12.

python tests/checker/statement_coverage.py [--deeper N] [--fuzz-seconds S] [--missing]

Only statements inside functions count, since importing a module executes the others.
"""

import argparse
import ast
import sys

import coverage
from unschedulable import is_unschedulable
from verified_pool.model.cli.check import check
from verified_pool.model.cli.fuzz import fuzz
from verified_pool.model.pool_adapter.instrumentation import list_pool_files
from verified_pool.model.properties.check_target import CheckTarget
from verified_pool.model.scenarios import load_scenarios

TARGET_PERCENT = 95


def iterate_statements(node, function_name=None):
    """Yield the name of the enclosing function and the first line of each statement inside a function."""
    for child in ast.iter_child_nodes(node):
        if function_name and isinstance(child, ast.stmt):
            yield function_name, child.lineno
        is_function = isinstance(child, ast.FunctionDef | ast.AsyncFunctionDef)
        yield from iterate_statements(child, function_name or (child.name if is_function else None))


def count_statements(measurement, module, path):
    """Return the lines of the schedulable statements of `module`, and those that were not executed."""
    _, executable_lines, _, missing_lines, _ = measurement.analysis2(str(path))
    lines = {
        line
        for function_name, line in iterate_statements(ast.parse(path.read_text("utf-8")))
        if not is_unschedulable(module, function_name)
    }
    return lines & set(executable_lines), lines & set(missing_lines)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--deeper", type=int, default=0, metavar="N", help="as for check; -1 is much faster")
    parser.add_argument("--fuzz-seconds", type=float, default=30, metavar="S")
    parser.add_argument("--missing", action="store_true", help="print each statement that was not executed")
    arguments = parser.parse_args()
    files = {name.removeprefix("verified_pool."): path for name, path in list_pool_files().items()}
    measurement = coverage.Coverage(data_file=None, config_file=False, include=list(map(str, files.values())))
    measurement.set_option(
        "run:core", "sysmon"
    )  # it needs no support for greenlets, and costs almost nothing
    measurement.exclude("raise NotImplementedError")  # the body of an abstract method
    names = [name for name in load_scenarios() if not name.startswith("model/")]  # those run no pool code
    with measurement.collect():
        statuses = [
            check(CheckTarget, names, deeper=arguments.deeper),
            fuzz(CheckTarget, 1, arguments.fuzz_seconds),
        ]
    totals = {}
    for module, path in files.items():
        lines, missing_lines = count_statements(measurement, module, path)
        for key in (module.partition(".")[0], "total") if lines else ():
            executed_count, count = totals.get(key, (0, 0))
            totals[key] = executed_count + len(lines - missing_lines), count + len(lines)
        for line in sorted(missing_lines) if arguments.missing else ():
            print(f"{module}:{line}: {path.read_text('utf-8').splitlines()[line - 1].strip()}")
    for key, (executed_count, count) in sorted(totals.items(), key=lambda item: item[0] == "total"):
        print(f"{key:14} {executed_count:5} of {count:5} statements {executed_count / count:7.1%}")
    executed_count, count = totals["total"]
    return any(statuses) or 100 * executed_count < TARGET_PERCENT * count


if __name__ == "__main__":
    sys.exit(main())
