"""Durations as Go and Kubernetes write them, such as "90s" or "1h30m", for the config's time limits."""

import re

_SECONDS_PER_UNIT = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
_NUMBER_AND_UNIT = re.compile(r"([0-9]{1,8}(?:\.[0-9]{1,6})?)(ms|s|m|h)")
DURATION = re.compile(rf"(?=.*[1-9])({_NUMBER_AND_UNIT.pattern})+")  # any duration that is not zero


def seconds_of(duration: str) -> float:
    """Returns the seconds in a duration that matches `DURATION`."""
    return sum(float(number) * _SECONDS_PER_UNIT[unit] for number, unit in _NUMBER_AND_UNIT.findall(duration))
