"""The work that both controllers do: count calls, and print every hundredth count."""

import itertools

_calls = itertools.count(1)


def count():
    if (number := next(_calls)) % 100 == 0:
        print(number, flush=True)
