"""Reading the files that users name."""

import json
import sys
from pathlib import Path

from nsgate.core.base.errors import Problem


def read_bytes(path: str, limit: int) -> bytes:
    """Of a file, or of standard input for "-"."""
    try:
        with sys.stdin.buffer if path == "-" else Path(path).open("rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise Problem(f"{path}: {error.strerror}") from None
    if len(data) > limit:
        raise Problem(f"{path}: larger than the limit of {limit >> 10} KiB")
    return data


def text_of(data: bytes) -> str:
    """Decoded as `json.loads` would. What is not text becomes U+FFFD, for the reader of that line to refuse."""
    return data.decode(json.detect_encoding(data), errors="replace")


def read_text(path: str, limit: int) -> str:
    return text_of(read_bytes(path, limit))
