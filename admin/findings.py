"""What `nsgate status` says of one thing that is wrong."""

from collections.abc import Collection
from typing import NamedTuple


class Finding(NamedTuple):
    problem: str
    fix: str


def some(names: Collection[str], most: int = 5) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(sorted(names)[:most]) + more
