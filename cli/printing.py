"""How the commands print: tables for people, JSON for programs, and warnings on stderr.

Much of the text comes from the cluster, so control characters are escaped before they reach a terminal.
"""

import json
import re
import sys

from nsgate.cli.flags import Format
from nsgate.core.base.logs import printable
from nsgate.core.base.yamlio import Json


def show(rows: list[Json], output: Format, if_empty: str) -> None:
    """Prints rows as JSON or as a table. In place of a table with no rows, prints the sentence `if_empty`."""
    if output == Format.json:
        print(json.dumps(rows, indent=2))
    else:
        print(table(rows) or if_empty)


def say(line: str) -> None:
    """Prints a line of progress at once, also into a pipe."""
    print(printable(line), flush=True)


def warn(message: str) -> None:
    print(f"warning: {printable(message)}", file=sys.stderr)


def table(rows: list[Json]) -> str:
    """Formats rows as a table, as kubectl does. No cell is cut off or wrapped, so that grep and awk work."""
    if not rows:
        return ""
    lines = [[_heading(key) for key in rows[0]]]
    for row in rows:
        lines.append([_cell(value) for value in row.values()])
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join(_padded(cells, widths) for cells in lines)


def _heading(key: str) -> str:
    """Turns the key "waitingFor" into "WAITING-FOR"."""
    return re.sub(r"(?=[A-Z])", "-", key).upper()


def _cell(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if value is None:
        return "-"
    text = "; ".join(map(str, value)) if isinstance(value, list) else str(value)
    return printable(text) or "-"


def _padded(cells: list[str], widths: list[int]) -> str:
    return "   ".join(map(str.ljust, cells, widths)).rstrip()
