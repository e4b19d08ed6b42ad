"""Counts the handler calls of a controller. Every hundredth count is printed, for the benchmark to wait for."""

import itertools

_calls = itertools.count(1)


def count():
    if (number := next(_calls)) % 100 == 0:
        print(number, flush=True)
