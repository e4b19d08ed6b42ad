"""An SVG with one bar for each target."""

import math
from html import escape

_LABELS, _HALF, _LINE, _TOP = 470, 130, 18, 44
_REACH = 4  # bars are logarithmic, and are cut off at this factor either way


def chart(rows):
    rows = [row for row in rows if row.margin is not None and not math.isnan(row.margin)]
    axis = _LABELS + _HALF
    width, height = axis + _HALF + 50, _TOP + _LINE * len(rows) + 8
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" font-family="sans-serif" '
        'font-size="11">',
        '<rect width="100%" height="100%" fill="white"/>',
        _text(8, 16, "Each ratio against its target, on a log scale. Right of the line is better.", "start"),
        _text(axis, _TOP - 8, "target", "middle"),
    ]
    for index, row in enumerate(rows):
        y, met = _TOP + index * _LINE, row.margin >= 1
        length = _HALF * math.log(min(max(row.margin, 1 / _REACH), _REACH), _REACH)
        parts += [
            _text(_LABELS - 8, y + 11, f"{row.work} ({row.peer_name})", "end"),
            f'<rect x="{axis + min(length, 0):.0f}" y="{y + 1}" width="{max(abs(length), 1):.0f}" height="12" '
            f'fill="{"#2b7bba" if met else "#d95f02"}"/>',
            _text(axis + max(length, 0) + 5, y + 11, "met" if math.isinf(row.margin) else f"{row.margin:.2f}", "start"),
        ]
    parts += [f'<path d="M{axis} {_TOP - 4}V{height - 6}" stroke="#333"/>', "</svg>\n"]
    return "\n".join(parts)


def _text(x, y, text, anchor):
    return f'<text x="{x:.0f}" y="{y}" text-anchor="{anchor}">{escape(text)}</text>'
