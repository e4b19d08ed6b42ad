"""Decoding JSON that may nest deeper than Python can follow.

The API server accepts 10,000 levels, and one such object must not take its whole list down with it. What
lies below `MAX_DEPTH` in such a document is replaced by `TOO_DEEP`.
"""

import re
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, TypeVar

import msgspec

T = TypeVar("T")
MAX_DEPTH = 200
TOO_DEEP = "nsgate: nested too deeply"
_TOKEN = re.compile(rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"?|(?P<open>[\[{])|(?P<close>[\]}])')


def decode(data: bytes, decoder: Callable[[bytes], T] = msgspec.json.decode) -> T:
    try:
        return decoder(data)
    except RecursionError:
        return decoder(_cut(data))


def _cut(data: bytes) -> bytes:
    kept, start, depth = [], 0, 0
    for token in _TOKEN.finditer(data):
        if token.lastgroup == "open":
            depth += 1
            if depth == MAX_DEPTH + 1:
                kept += [data[start : token.start()], msgspec.json.encode(TOO_DEEP)]
                start = len(data)
        elif token.lastgroup == "close":
            if depth == MAX_DEPTH + 1:
                start = token.end()
            depth -= 1
    return b"".join([*kept, data[start:]])


def flatten(value: Any) -> None:
    """Cuts a value in place that was just shallow enough to decode, and too deep to use."""
    level = [value]
    for depth in range(1, MAX_DEPTH + 1):
        below = []
        for holder in level:
            for key, inner in holder.items() if isinstance(holder, dict) else enumerate(holder):
                if isinstance(inner, dict | list):
                    below.append(inner)
                    if depth == MAX_DEPTH:
                        holder[key] = TOO_DEEP
        level = below


async def lines_of(read: Callable[[], Awaitable[bytes]]) -> AsyncIterator[list[bytes]]:
    """Whole lines of any length, as many as have come. aiohttp's own line reader fails on a large object."""
    start: list[bytes] = []
    while chunk := await read():
        *lines, rest = chunk.split(b"\n")
        if lines:
            lines[0] = b"".join([*start, lines[0]])
            start.clear()
            yield lines
        start.append(rest)
        lines.clear()  # an idle watch must not keep its last event
        del chunk
