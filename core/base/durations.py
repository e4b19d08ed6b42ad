"""Durations as Go writes them."""

import re

_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
_SPAN = re.compile(r"([0-9]{1,8}(?:\.[0-9]{1,6})?)(ms|s|m|h)")
DURATION = re.compile(rf"(?=.*[1-9])({_SPAN.pattern})+")


def seconds_of(duration: str) -> float:
    return sum(float(number) * _UNITS[unit] for number, unit in _SPAN.findall(duration))
