"""The one error that is shown to users without a traceback."""

import difflib
import json
from collections.abc import Collection, Iterable


class Problem(Exception):
    """Names the thing, the cause and the way out."""


def quote(text: object) -> str:
    """Users' text for a message: in quotes, on one line, and of bounded length."""
    shown = str(text)
    quoted = json.dumps(shown if len(shown) <= 120 else shown[:117] + "...", ensure_ascii=False)
    return "".join(each if each.isprintable() else each.encode("unicode_escape").decode() for each in quoted)


def closest(word: str, known: Iterable[str]) -> str | None:
    by_lower = {each.lower(): each for each in known}
    matches = difflib.get_close_matches(word.lower()[:100], by_lower, n=1, cutoff=0.7)
    return by_lower[matches[0]] if matches else None


def first_few(names: Collection[str], most: int = 5) -> str:
    """The first few names for a message, and how many more there are."""
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(sorted(names)[:most]) + more
