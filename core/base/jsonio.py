"""Reading JSON from the API server, which may nest deeper than Python can follow, and may have very long lines.

The API server accepts 10,000 levels of nesting, and one such object must not make its whole list unreadable. In a
document that is too deep, whatever lies below `MAX_DEPTH` is replaced by the text `TOO_DEEP`.
"""

import re
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, TypeVar

import msgspec

T = TypeVar("T")
MAX_DEPTH = 200
TOO_DEEP = "nsgate: nested too deeply"
# Matches a bracket, or a whole string, so that brackets inside strings are passed over.
_STRING_OR_BRACKET = re.compile(rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"?|(?P<open>[\[{])|(?P<close>[\]}])')


def decode(data: bytes, decoder: Callable[[bytes], T] = msgspec.json.decode) -> T:
    """Decodes JSON. A document that is too deep for the decoder is cut at `MAX_DEPTH`, and decoded again."""
    try:
        return decoder(data)
    except RecursionError:
        return decoder(_cut_text(data))


def _cut_text(data: bytes) -> bytes:
    """Returns JSON text in which `TOO_DEEP` replaces each list or object below `MAX_DEPTH`."""
    kept = []
    keep_from = 0
    depth = 0
    for token in _STRING_OR_BRACKET.finditer(data):
        if token.lastgroup == "open":
            depth += 1
            if depth == MAX_DEPTH + 1:
                kept.append(data[keep_from : token.start()])
                kept.append(msgspec.json.encode(TOO_DEEP))
                keep_from = len(data)  # Nothing more is kept, unless this bracket is closed.
        elif token.lastgroup == "close":
            if depth == MAX_DEPTH + 1:
                keep_from = token.end()
            depth -= 1
    kept.append(data[keep_from:])
    return b"".join(kept)


def cut_in_place(value: Any) -> None:
    """Cuts a decoded value at `MAX_DEPTH`. Call it if using the value has raised RecursionError."""
    containers = [value]
    for depth in range(1, MAX_DEPTH + 1):
        deeper_containers = []
        for container in containers:
            children = container.items() if isinstance(container, dict) else enumerate(container)
            for key, child in children:
                if isinstance(child, dict | list):
                    deeper_containers.append(child)
                    if depth == MAX_DEPTH:
                        container[key] = TOO_DEEP
        containers = deeper_containers


async def lines_of(read: Callable[[], Awaitable[bytes]]) -> AsyncIterator[list[bytes]]:
    """Yields the lines that each call of `read` completes, as a list that is valid until the next one is asked for.

    A line may have any length, whereas aiohttp's own line reader fails on a large object.
    """
    unfinished_line: list[bytes] = []
    while chunk := await read():
        *lines, rest = chunk.split(b"\n")
        if lines:
            lines[0] = b"".join([*unfinished_line, lines[0]])
            unfinished_line.clear()
            yield lines
        unfinished_line.append(rest)
        # An idle watch must not keep its last events in memory.
        lines.clear()
        del chunk
