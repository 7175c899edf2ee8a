"""Builds the trace of a run and the description of its threads."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from ...reporting.trace import Step, escape_controls, format_value, shorten_path
from .interfaces import InstrumentedProgram
from .threads import LogicalThread, SourceLocation


class TraceRecorder:
    """Collects one `Step` for each access and event."""

    def __init__(self, program: InstrumentedProgram) -> None:
        self.steps: list[Step] = []
        self._program = program
        self._cached: tuple[int, SourceLocation, SourceLocation] | None = None

    def get_display_site(self, tick: int, site: SourceLocation) -> SourceLocation:
        """Return the site to show for the step at `tick`. Cached, because it may take a stack walk."""
        if self._cached is None or self._cached[0] != tick or self._cached[1] is not site:
            self._cached = tick, site, self._program.get_display_site(site)
        return self._cached[2]

    def add_step(
        self,
        tick: int,
        thread: LogicalThread,
        site: SourceLocation,
        state: Hashable,
        location: int,
        writes: bool,
    ) -> None:
        """Append an access to `location`."""
        site = self.get_display_site(tick, site)
        source = self._program.get_source_line(site.file, site.line)
        self.steps.append(
            Step(thread.name, site.action, site.file, site.line, source, state, location, writes)
        )

    def update_last_step(self, **fields: Hashable) -> None:
        """Replace `fields` of the latest step."""
        if self.steps:
            self.steps[-1] = self.steps[-1]._replace(**fields)  # type: ignore[arg-type]

    def set_value(self, site: SourceLocation, value: object) -> None:
        """Show `value` as what the latest step read or wrote."""
        if not site.coarse:
            self.update_last_step(value=format_value(value))


def describe_threads(headline: str, threads: Sequence[LogicalThread], program: InstrumentedProgram) -> str:
    """Return `headline`, followed by the source location and the wait of each unfinished thread."""
    lines = [headline]
    for thread in threads:
        site = thread.site
        if not thread.finished and (site is None or site.file):
            verb, cause = ("waits", f" for {thread.blocked_on}") if thread.blocked_on else ("is running", "")
            location = f" at {shorten_path(site.file)}:{site.line}" if site else ""
            lines.append("  " + escape_controls(f"{thread.name} {verb}{location}{cause}"))
            if site is not None:
                lines.append("      " + escape_controls(program.get_source_line(site.file, site.line)))
    return "\n".join(lines)
