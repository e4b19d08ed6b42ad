"""Collects the results of a benchmark run, and formats them as Markdown."""

import math
import os
import platform
import sys
import time
from dataclasses import dataclass

from probes import hardware


@dataclass(frozen=True)
class Row:
    """One measurement of nsgate, with the figure that it is compared with: another program's, or a limit.

    `at_least` or `at_most` is the target for `measured / peer`. A row with neither is only there for comparison.
    """

    work: str
    unit: str
    measured: float
    peer_name: str
    peer: float
    at_least: float | None = None
    at_most: float | None = None

    @property
    def ratio(self):
        return self.measured / self.peer if self.peer > 0 else math.nan

    @property
    def margin(self):
        """How many times better than its target the ratio is. The target is met at 1 or more. None if there is none."""
        if self.at_least is not None:
            return self.ratio / self.at_least
        if self.at_most is not None:
            return math.inf if self.ratio <= 0 else self.at_most / self.ratio
        return None

    def cells(self):
        target = result = ""
        if self.margin is not None:
            target = f"≤ {self.at_most:g}" if self.at_least is None else f"≥ {self.at_least:g}"
            result = "met" if self.margin >= 1 else "**missed**"
        measured, peer = (f"{figure(value)} {self.unit}".strip() for value in (self.measured, self.peer))
        return self.work, measured, f"{self.peer_name}: {peer}", figure(self.ratio), target, result


class Report:
    """The results of one run. Each row is also printed to stderr as it is added, to show progress."""

    def __init__(self, scale, peer_versions):
        self.rows = []
        self._usage = []
        self._notes = []
        self._scale = scale
        self._peer_versions = peer_versions
        self._started = time.monotonic()
        self._load_average = os.getloadavg()[0]

    def count(self, full, step=100):
        """Scales a full-size count by --scale, and rounds it to a positive multiple of `step`."""
        return max(1, round(full * self._scale / step)) * step

    def add(self, *fields, **target):
        row = Row(*fields, **target)
        self.rows.append(row)
        print(" | ".join(row.cells()), file=sys.stderr)

    def usage(self, process, load, megabytes, cpu, seconds):
        """Adds a row to the second table, which says what each process used under a load."""
        self._usage.append((process, load, f"{figure(megabytes)} MiB", f"{figure(cpu)} s", f"{figure(seconds)} s"))
        print(" | ".join(self._usage[-1]), file=sys.stderr)

    def note(self, text):
        self._notes.append(text)

    def markdown(self):
        parts = [
            f"{hardware()}; Python {platform.python_version()}; {self._peer_versions}. The run took "
            f"{time.monotonic() - self._started:.0f} s, and the load average before it was {self._load_average:.1f}.",
            table(("Work", "Measured", "Peer", "Ratio", "Target", "Result"), [row.cells() for row in self.rows]),
        ]
        if self._scale != 1:
            parts.insert(0, f"**Counts are scaled to {self._scale:g}. The targets are meant for full scale.**")
        if self._usage:
            parts.append(table(("Process", "Load", "Peak memory", "CPU", "Until it has caught up"), self._usage))
        if self._notes:
            parts.append("\n".join(f"- {note}" for note in self._notes))
        return "\n\n".join(parts)


def figure(value):
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def table(head, rows):
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (head, ["---"] * len(head), *rows))
