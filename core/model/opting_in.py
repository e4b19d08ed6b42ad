"""The least change of labels that makes a namespace match a selector, or stop matching it."""

from collections.abc import Iterable, Mapping

from nsgate.core.kube.selector import Labels, Term
from nsgate.core.model.membership import NAME_LABEL

LabelChanges = Mapping[str, str | None]  # None removes the label


def changes_to_join(selector: Iterable[Term], labels: Labels) -> LabelChanges:
    return {term.key: _satisfying(term) for term in _changeable(selector) if not term.matches(labels)}


def changes_to_leave(selector: Iterable[Term]) -> LabelChanges:
    """Taking a label away is what undoes an opt-in, so that is preferred to adding one."""
    terms = sorted(_changeable(selector), key=lambda term: term.operator not in ("In", "Exists"))
    return {term.key: _satisfying(term.negated()) for term in terms[:1]}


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


def _changeable(selector: Iterable[Term]) -> list[Term]:
    return [term for term in selector if term.key != NAME_LABEL]


def _satisfying(term: Term) -> str | None:
    return {"In": (*term.values, "")[0], "Exists": "true"}.get(term.operator)
