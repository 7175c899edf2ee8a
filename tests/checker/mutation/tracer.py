"""Report each line, branch outcome and exception in a directory, the first time. Needs Python 3.14.

coverage.py merges the operands of one condition, and does not tell when a line was first executed.
It imports no more than `os` and `sys`, because the processes that a test starts load it too.
"""

import os
import sys

TOOL_ID = 1  # the one that is reserved for coverage tools
OUTPUT_VARIABLE = "MUTATION_TRACE_FILE"


def start_tracing(directory, report):
    """Call `report(file, line_number, event)` once for each event. Returns a function that re-arms them."""
    monitoring, positions, raising_instructions = sys.monitoring, {}, set()
    events = monitoring.events

    def handle_start(code, _):
        if code.co_filename.startswith(directory) and id(code) not in positions:
            positions[id(code)] = code, list(code.co_positions())
            monitoring.set_local_events(TOOL_ID, code, events.LINE | events.BRANCH_LEFT | events.BRANCH_RIGHT)
        return monitoring.DISABLE

    def handle_line(code, line_number):
        report(code.co_filename, line_number, "line")
        return monitoring.DISABLE

    def handle_exception(code, offset, error):
        if id(code) in positions and (id(code), offset) not in raising_instructions:
            raising_instructions.add((id(code), offset))
            report(code.co_filename, positions[id(code)][1][offset // 2][0], "raise")

    def restart():
        raising_instructions.clear()
        monitoring.restart_events()

    def create_branch_handler(side):
        def handle_branch(code, offset, _):
            line_number, _, column, _ = positions[id(code)][1][offset // 2]
            report(code.co_filename, line_number, f"{side} {column}")
            return monitoring.DISABLE

        return handle_branch

    monitoring.use_tool_id(TOOL_ID, "mutation")
    monitoring.register_callback(TOOL_ID, events.PY_START, handle_start)
    monitoring.register_callback(TOOL_ID, events.LINE, handle_line)
    monitoring.register_callback(TOOL_ID, events.BRANCH_LEFT, create_branch_handler("left"))
    monitoring.register_callback(TOOL_ID, events.BRANCH_RIGHT, create_branch_handler("right"))
    monitoring.register_callback(TOOL_ID, events.RAISE, handle_exception)
    monitoring.set_events(TOOL_ID, events.PY_START | events.RAISE)
    return restart


def trace_to_file(directory):
    """Append each event to the file that `OUTPUT_VARIABLE` names, at once: a process may end by `_exit`."""
    descriptor = os.open(os.environ[OUTPUT_VARIABLE], os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    write = os.write  # a test may patch it
    return start_tracing(
        directory, lambda file, line, event: write(descriptor, f"{file}\t{line}\t{event}\n".encode())
    )
