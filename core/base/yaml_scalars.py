"""What a bare (unquoted) YAML scalar means, for the reader and the writer in yamlio.py.

kubectl reads YAML 1.1, in which bare text such as yes, n, 1.10 or 1e3 is a boolean or a number. nsgate gives a type
only to spellings that leave no doubt, and marks the others as `Ambiguous`.
"""

import re
from typing import Any

_NULLS = ("", "~", "null", "Null", "NULL")
_BOOLEANS = {
    **dict.fromkeys(("y", "yes", "on", "true"), True),
    **dict.fromkeys(("n", "no", "off", "false"), False),
}
_MAX_AMBIGUOUS_LENGTH = 63  # In nsgate's own files, a longer scalar is always plain text.
_PLAIN_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")
_BOOLEAN_OR_NUMBER = re.compile(
    r"y|n|yes|no|on|off|true|false|[-+]?(0x[0-9a-f_]+|0o[0-7_]+|0b[01_]+|\.inf|\.nan"
    r"|([0-9][0-9_]*(\.[0-9_]*)?|\.[0-9]+)(e[-+]?[0-9]+)?)",
    re.IGNORECASE,
)
# kubectl drops every underscore from what starts like a number, and then tries to read the rest as a number.
_NUMBER_WITHOUT_UNDERSCORES = re.compile(
    r"[-+]?(0x[0-9a-f]+|0o[0-7]+|0b[-+]?[01]+|([0-9]+(\.[0-9]*)?|\.[0-9]+)(e[-+]?[0-9]+)?)", re.IGNORECASE
)


class Ambiguous(str):
    """Bare text such as yes or 1.10, which kubectl would read as a boolean or a number."""


def as_boolean(value: Any) -> Any:
    """Turns a bare word that kubectl reads as a boolean, such as True or no, into one. Other values stay unchanged."""
    if isinstance(value, Ambiguous):
        return _BOOLEANS.get(value.lower(), value)
    return value


def may_be_retyped(text: str) -> bool:
    """Tells whether kubectl may read the text as a number or a boolean if it has no quotes."""
    if not text.startswith("_") and _NUMBER_WITHOUT_UNDERSCORES.fullmatch(text.replace("_", "")):
        return True
    return bool(_BOOLEAN_OR_NUMBER.fullmatch(text))


def read_own_scalar(text: str) -> Any:
    """Returns the value of a bare scalar in one of nsgate's own files."""
    if text in _NULLS:
        return None
    if text in ("true", "false"):
        return text == "true"
    if _PLAIN_INTEGER.fullmatch(text):
        return int(text)
    if len(text) <= _MAX_AMBIGUOUS_LENGTH and _BOOLEAN_OR_NUMBER.fullmatch(text):
        return Ambiguous(text)
    return text


def read_foreign_scalar(text: str) -> Any:
    """Returns the value of a bare scalar in another project's manifest, as kubectl reads it.

    A number in an unusual spelling, such as 0644, becomes `Ambiguous`, so that it is written back in that spelling.
    """
    word = text.lower()
    if word in _BOOLEANS:
        is_known_spelling = text in (word, word.title(), word.upper())
        return _BOOLEANS[word] if is_known_spelling else text
    value = read_own_scalar(text)
    if isinstance(value, str) and may_be_retyped(text):
        return Ambiguous(text)
    return value
