"""Label selectors: kubectl's syntax, and Kubernetes' meaning."""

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
    r"!\s*(?P<absent>[^\s!=(),]+)"
    r"|(?P<key>[^\s!=(),]+)(\s*(?P<sign>==?|!=)\s*(?P<value>\S*)|\s+(?P<set>in|notin)\s*\((?P<values>[^()]*)\))?"
)


def label_key(key: str) -> str:
    prefix, slash, name = key.rpartition("/")
    if not _WORD.fullmatch(name) or (slash and not SUBDOMAIN.fullmatch(prefix)):
        raise ValueError(f'{quote(key)} is not a label key: write an optional lower-case "domain/", then {_WORD_RULE}')
    return key


def label_value(value: str) -> str:
    if value and not _WORD.fullmatch(value):
        raise ValueError(f"{quote(value)} is not a label value: write {_WORD_RULE}")
    return value


def parse_labels(text: str) -> dict[str, str]:
    """Reads key=value,key=value."""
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
    key: str
    operator: Operator
    values: tuple[str, ...] = ()

    def matches(self, labels: Labels) -> bool:
        found = labels.get(self.key) in self.values if self.values else self.key in labels
        return found == (self.operator in ("In", "Exists"))

    def negated(self) -> "Term":
        return Term(self.key, _OPPOSITE[self.operator], self.values)

    def expression(self) -> Json:
        values = {"values": list(self.values)} if self.values else {}
        return {"key": self.key, "operator": self.operator, **values}

    def __str__(self) -> str:
        if not self.values:
            return self.key if self.operator == "Exists" else f"!{self.key}"
        if len(self.values) == 1:
            return f"{self.key}{'=' if self.operator == 'In' else '!='}{self.values[0]}"
        return f"{self.key} {self.operator.lower()} ({','.join(self.values)})"


def contradiction(terms: Sequence[Term]) -> list[Term]:
    """The terms on one key that no value satisfies together, if there are such."""
    for key in dict.fromkeys(term.key for term in terms):
        about = [term for term in terms if term.key == key]
        candidates: list[Labels] = [{}, {key: "?"}, *({key: value} for term in about for value in term.values)]
        if not any(all(term.matches(labels) for term in about) for labels in candidates):
            return about
    return []


def parse_selector(text: str) -> tuple[Term, ...]:
    if not text.strip():
        return ()
    parts: list[list[str]] = []
    in_brackets = False
    for piece in text.split(","):
        if in_brackets:
            parts[-1].append(piece)
        else:
            parts.append([piece])
        in_brackets = (in_brackets or "(" in piece) and ")" not in piece
    return tuple(_parse_term(",".join(pieces).strip()) for pieces in parts)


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
