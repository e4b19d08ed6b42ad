"""Labels and label selectors: parsing them in kubectl's syntax, and matching them as the API server does.

A selector is a tuple of `Term`s, all of which must match. Bad input raises a ValueError that says what to write.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from nsgate.core.base.errors import quote
from nsgate.core.base.yamlio import Json

Labels = Mapping[str, str]
Operator = Literal["In", "NotIn", "Exists", "DoesNotExist"]

_OPPOSITE: dict[Operator, Operator] = {"In": "NotIn", "NotIn": "In", "Exists": "DoesNotExist", "DoesNotExist": "Exists"}
_WORD = re.compile(r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?")
_WORD_RULE = 'up to 63 letters, digits, "-", "_" and ".", with a letter or digit at each end'
SUBDOMAIN = re.compile(r"(?=.{1,253}\Z)[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*")
_TERM = re.compile(
    r"""
    !\s*(?P<absent>[^\s!=(),]+)                             # !key
    | (?P<key>[^\s!=(),]+)                                  # key
      ( \s*(?P<sign>==?|!=)\s*(?P<value>\S*)                # key=value, key!=value
      | \s+(?P<set>in|notin)\s*\((?P<values>[^()]*)\)       # key in (a,b), key notin (a,b)
      )?
    """,
    re.VERBOSE,
)


def label_key(key: str) -> str:
    """Returns the key if it is a valid label key."""
    prefix, slash, name = key.rpartition("/")
    if not _WORD.fullmatch(name) or (slash and not SUBDOMAIN.fullmatch(prefix)):
        if ":" in name:  # as in YAML
            raise ValueError(f'{quote(key)} is not a label key: between a key and its value, write "=" and not ":"')
        raise ValueError(f'{quote(key)} is not a label key: write an optional lower-case "domain/", then {_WORD_RULE}')
    return key


def label_value(value: str) -> str:
    """Returns the value if it is a valid label value."""
    if value and not _WORD.fullmatch(value):
        raise ValueError(f"{quote(value)} is not a label value: write {_WORD_RULE}")
    return value


def parse_labels(text: str) -> dict[str, str]:
    """Returns the labels in text of the form key=value,key=value."""
    labels: dict[str, str] = {}
    for pair in filter(str.strip, text.split(",")):
        key, equals, value = (part.strip() for part in pair.partition("="))
        if not equals:
            raise ValueError(f"{quote(pair)} has no value; write key=value")
        if key in labels:
            raise ValueError(f"{quote(key)} is given twice; keep one")
        labels[label_key(key)] = label_value(value)
    return labels


@dataclass(frozen=True)
class Term:
    """One requirement of a selector. Only the operators In and NotIn have values."""

    key: str
    operator: Operator
    values: tuple[str, ...] = ()

    def matches(self, labels: Labels) -> bool:
        is_present = (labels.get(self.key) in self.values) if self.values else (self.key in labels)
        must_be_present = self.operator in ("In", "Exists")
        return is_present == must_be_present

    def negated(self) -> "Term":
        """Returns the term that matches exactly the labels that this term does not."""
        return Term(self.key, _OPPOSITE[self.operator], self.values)

    def expression(self) -> Json:
        """Returns the term as an entry of a LabelSelector's matchExpressions."""
        expression: Json = {"key": self.key, "operator": self.operator}
        if self.values:
            expression["values"] = list(self.values)
        return expression

    def __str__(self) -> str:
        if not self.values:
            return self.key if self.operator == "Exists" else f"!{self.key}"
        if len(self.values) == 1:
            sign = "=" if self.operator == "In" else "!="
            return f"{self.key}{sign}{self.values[0]}"
        return f"{self.key} {self.operator.lower()} ({','.join(self.values)})"


def contradiction(terms: Sequence[Term]) -> list[Term]:
    """Returns the terms on the first key for which no value satisfies them all. Usually there are none."""
    for key in dict.fromkeys(term.key for term in terms):
        terms_on_key = [term for term in terms if term.key == key]
        if not _can_all_match(key, terms_on_key):
            return terms_on_key
    return []


def _can_all_match(key: str, terms: Sequence[Term]) -> bool:
    """Tries every case that the terms can tell apart: no label, a value that they do not name, and each named value."""
    candidates: list[Labels] = [{}, {key: "?"}]
    for term in terms:
        candidates += [{key: value} for value in term.values]
    return any(_all_match(terms, labels) for labels in candidates)


def _all_match(terms: Sequence[Term], labels: Labels) -> bool:
    return all(term.matches(labels) for term in terms)


def parse_selector(text: str) -> tuple[Term, ...]:
    """Returns the terms of a selector. Blank text has no terms."""
    if not text.strip():
        return ()
    return tuple(_parse_term(term) for term in _split_terms(text))


def _split_terms(text: str) -> list[str]:
    """Splits a selector at the commas that are not inside brackets."""
    pieces_by_term: list[list[str]] = []
    in_brackets = False
    for piece in text.split(","):
        if in_brackets:
            pieces_by_term[-1].append(piece)
        else:
            pieces_by_term.append([piece])
        in_brackets = (in_brackets or "(" in piece) and ")" not in piece
    return [",".join(pieces).strip() for pieces in pieces_by_term]


def _parse_term(text: str) -> Term:
    if "<" in text or ">" in text:
        raise ValueError(f'{quote(text)}: a namespaceSelector cannot compare numbers; write "key in (1,2)"')
    match = _TERM.fullmatch(text)
    if not match:
        raise ValueError(
            f"{quote(text)} is not a selector term; write key=value, key!=value, key in (a,b), "
            "key notin (a,b), key or !key, with commas between terms"
        )
    if match["absent"]:
        return Term(label_key(match["absent"]), "DoesNotExist")
    key = label_key(match["key"])
    if match["sign"]:
        return Term(key, "NotIn" if match["sign"] == "!=" else "In", (label_value(match["value"]),))
    if match["set"]:
        values = {label_value(value.strip()) for value in match["values"].split(",")}
        return Term(key, "In" if match["set"] == "in" else "NotIn", tuple(sorted(values)))
    return Term(key, "Exists")
