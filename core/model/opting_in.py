"""Works out the least change of labels that makes a namespace match a selector, or stop matching it.

`nsgate enable` and `nsgate disable` make these changes. `nsgate explain` and the keeper's Events suggest them.
"""

from collections.abc import Container, Iterable, Mapping
from difflib import SequenceMatcher

from nsgate.core.base.errors import quote
from nsgate.core.kube.selector import Labels, Term
from nsgate.core.model.membership import NAME_LABEL

LabelChanges = Mapping[str, str | None]  # None removes the label
_MIN_SIMILARITY = 0.8  # the share of two texts that must agree, for one to count as a misspelling of the other


def changes_to_join(selector: Iterable[Term], labels: Labels) -> LabelChanges:
    """One change for each term that the labels do not meet."""
    return {term.key: _satisfying_value(term) for term in _changeable(selector) if not term.matches(labels)}


def changes_to_leave(selector: Iterable[Term]) -> LabelChanges:
    """One change that makes the selector stop matching. Removing a label is preferred, as that undoes an opt-in."""
    terms = _changeable(selector)
    if not terms:
        return {}
    requiring_a_label = [term for term in terms if term.operator in ("In", "Exists")]
    term = requiring_a_label[0] if requiring_a_label else terms[0]
    return {term.key: _satisfying_value(term.negated())}


def with_changes(labels: Labels, changes: LabelChanges) -> Labels:
    """The labels as they are once the changes have been made."""
    return {key: value for key, value in {**labels, **changes}.items() if value is not None}


def as_arguments(changes: LabelChanges) -> list[str]:
    """The changes as `kubectl label` takes them."""
    return [f"{key}-" if value is None else f"{key}={value}" for key, value in changes.items()]


def what_to_ask_for(namespace: str, changes: LabelChanges) -> str:
    """Advice for the tenant of a namespace that is no member."""
    if changes:
        return f"ask for `kubectl label namespace {namespace} {' '.join(as_arguments(changes))}`"
    return "no label can opt it in, so ask a cluster admin"


def near_misses(selector: Iterable[Term], labels: Labels, keys_of_scopes: Container[str]) -> list[str]:
    """Points out the labels that look like failed attempts to meet the selector: a wrong value, or a mistyped key.

    A key that some scope selects is no typo, however much it resembles another scope's.
    """
    unselected_keys = [key for key in labels if key not in keys_of_scopes]
    remarks = []
    for term in _changeable(selector):
        if term.operator not in ("In", "Exists") or term.matches(labels):
            continue
        if term.key in labels:
            remarks.append(f"its label {term.key} has the value {quote(labels[term.key])}")
            continue
        for key in unselected_keys:
            if _is_misspelling(key, term.key):
                remarks.append(f"it has the label {key}; did you mean {term.key}?")
    return remarks


def _is_misspelling(key: str, wanted: str) -> bool:
    """Whether a key resembles the wanted one in both prefix and name. Unrelated labels often share one of the two."""
    prefix, _, name = key.lower().rpartition("/")
    wanted_prefix, _, wanted_name = wanted.lower().rpartition("/")
    if not prefix:  # it may have been left out
        prefix = wanted_prefix
    pairs = ((prefix, wanted_prefix), (name, wanted_name))
    return all(SequenceMatcher(a=given, b=expected).ratio() >= _MIN_SIMILARITY for given, expected in pairs)


def _changeable(selector: Iterable[Term]) -> list[Term]:
    """The terms without those on the label with the namespace's name, which nobody can change."""
    return [term for term in selector if term.key != NAME_LABEL]


def _satisfying_value(term: Term) -> str | None:
    """A value of the term's label with which the term holds, or None if the label should be absent."""
    if term.operator == "In":
        return term.values[0] if term.values else ""
    if term.operator == "Exists":
        return "true"
    return None
