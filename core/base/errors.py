"""`Problem`, the one error that users see without a traceback, and the helpers for wording its messages."""

import difflib
import json
from collections.abc import Collection, Iterable

_MAX_QUOTED_LENGTH = 120


class Problem(Exception):
    """An expected error, such as bad input. Its message says what has failed, why, and what to do about it."""


def quote(text: object) -> str:
    """Returns users' text as a message shows it: in quotes, on one line, and of bounded length."""
    shown = str(text)
    if len(shown) > _MAX_QUOTED_LENGTH:
        shown = shown[: _MAX_QUOTED_LENGTH - 3] + "..."
    quoted = json.dumps(shown, ensure_ascii=False)
    return "".join(map(_escape_if_unprintable, quoted))


def _escape_if_unprintable(character: str) -> str:
    return character if character.isprintable() else character.encode("unicode_escape").decode()


def closest(word: str, known: Iterable[str]) -> str | None:
    """Returns the known word that a misspelt word most likely means, or None if none is similar. Case is ignored."""
    by_lower_case = {candidate.lower(): candidate for candidate in known}
    matches = difflib.get_close_matches(word.lower()[:100], by_lower_case, n=1, cutoff=0.7)
    return by_lower_case[matches[0]] if matches else None


def first_few(names: Collection[str], most: int = 5) -> str:
    """Returns the first names in alphabetical order, and how many more there are, as in "a, b and 3 more"."""
    shown = ", ".join(sorted(names)[:most])
    if len(names) > most:
        return f"{shown} and {len(names) - most} more"
    return shown
