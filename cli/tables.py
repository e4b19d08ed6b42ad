"""Printing rows for people, or for programs."""

import json
import re
import sys

from nsgate.cli.flags import Format
from nsgate.core.base.logs import printable
from nsgate.core.base.yamlio import Json


def show(rows: list[Json], output: Format, empty: str) -> None:
    print(json.dumps(rows, indent=2) if output == Format.json else table(rows) or empty)


def warn(message: str) -> None:
    print(f"warning: {printable(message)}", file=sys.stderr)


def table(rows: list[Json]) -> str:
    """Columns as kubectl sets them: never cut off or wrapped, so that grep and awk work."""
    if not rows:
        return ""
    cells = [
        [re.sub(r"(?=[A-Z])", "-", key).upper() for key in rows[0]],
        *([_cell(v) for v in row.values()] for row in rows),
    ]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("   ".join(map(str.ljust, line, widths)).rstrip() for line in cells)


def _cell(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    text = "; ".join(map(str, value)) if isinstance(value, list) else "" if value is None else str(value)
    return printable(text) or "-"
