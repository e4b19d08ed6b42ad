"""Reading the files that users name, within a size limit and with errors that name the file."""

import json
import sys
from pathlib import Path

from nsgate.core.base.errors import Problem


def read_bytes(path: str, limit: int) -> bytes:
    """Returns the content of a file, or of standard input for "-". More than `limit` bytes are a Problem."""
    try:
        file = sys.stdin.buffer if path == "-" else Path(path).open("rb")  # noqa: SIM115
        with file:
            data = file.read(limit + 1)
    except OSError as error:
        raise Problem(f"{path}: {error.strerror}") from None
    if len(data) > limit:
        raise Problem(f"{path}: larger than the limit of {limit >> 10} KiB")
    return data


def text_of(data: bytes) -> str:
    """Decodes UTF-8, UTF-16 or UTF-32, whichever the first bytes suggest.

    Bytes that are not text become U+FFFD, so that the parser can refuse them and name their line.
    """
    return data.decode(json.detect_encoding(data), errors="replace")


def read_text(path: str, limit: int) -> str:
    """Does what `read_bytes` does, and decodes the content."""
    return text_of(read_bytes(path, limit))
