"""Draws the results as an SVG, with a bar for each row that shows how far it is above or below its target."""

import math
from html import escape

# In pixels.
_LABEL_WIDTH = 470
_LONGEST_BAR = 130
_ROW_HEIGHT = 18
_HEADER_HEIGHT = 44

_LARGEST_FACTOR = 4  # bars are logarithmic, and are cut off at this factor above or below the target


def chart(rows):
    rows = [row for row in rows if row.margin is not None and not math.isnan(row.margin)]
    axis = _LABEL_WIDTH + _LONGEST_BAR
    width = axis + _LONGEST_BAR + 50
    height = _HEADER_HEIGHT + _ROW_HEIGHT * len(rows) + 8
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" font-family="sans-serif" '
        'font-size="11">',
        '<rect width="100%" height="100%" fill="white"/>',
        _text(8, 16, "Each ratio against its target, on a log scale. Right of the line is better.", "start"),
        _text(axis, _HEADER_HEIGHT - 8, "target", "middle"),
    ]
    for index, row in enumerate(rows):
        y = _HEADER_HEIGHT + index * _ROW_HEIGHT
        met = row.margin >= 1
        shown_margin = min(max(row.margin, 1 / _LARGEST_FACTOR), _LARGEST_FACTOR)
        length = _LONGEST_BAR * math.log(shown_margin, _LARGEST_FACTOR)  # negative for a missed target
        parts += [
            _text(_LABEL_WIDTH - 8, y + 11, f"{row.work} ({row.peer_name})", "end"),
            f'<rect x="{axis + min(length, 0):.0f}" y="{y + 1}" width="{max(abs(length), 1):.0f}" height="12" '
            f'fill="{"#2b7bba" if met else "#d95f02"}"/>',
            _text(axis + max(length, 0) + 5, y + 11, "met" if math.isinf(row.margin) else f"{row.margin:.2f}", "start"),
        ]
    parts += [f'<path d="M{axis} {_HEADER_HEIGHT - 4}V{height - 6}" stroke="#333"/>', "</svg>\n"]
    return "\n".join(parts)


def _text(x, y, text, anchor):
    return f'<text x="{x:.0f}" y="{y}" text-anchor="{anchor}">{escape(text)}</text>'
