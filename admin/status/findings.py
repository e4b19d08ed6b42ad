"""What `nsgate status` says of one thing that is wrong."""

from typing import NamedTuple


class Finding(NamedTuple):
    problem: str
    fix: str
