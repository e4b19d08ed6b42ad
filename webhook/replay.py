"""Runs a saved review through the webhook's decisions with no cluster, for `nsgate replay`.

A saved review is either a recording of the webhook's, or a review that a person wrote. A recording says what the
webhook knew at the time. For a written review those facts come from the command line, and small slips in spelling are
forgiven.
"""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import msgspec
from msgspec.structs import replace

from nsgate.core.base.errors import Problem, quote
from nsgate.core.base.yamlio import Ambiguous, Json
from nsgate.core.kube.selector import Labels
from nsgate.core.model import install
from nsgate.core.model.config import Config
from nsgate.core.model.names import Names, name_pattern
from nsgate.core.model.opting_in import with_changes
from nsgate.webhook.decide import Facts, mutate, refuse_join, scopes_needing_join, tagging_scopes, validate
from nsgate.webhook.record import Circumstances
from nsgate.webhook.response import Verdict, respond
from nsgate.webhook.review import VERSIONS, Request, Review, parse_review
from nsgate.webhook.saved import Saved

_REQUEST_KEYS = {"uid", "operation", "object", "resource"}
_MEMBERSHIP_PHRASES = {True: "is in", False: "is not in", None: "was not known to be in"}


@dataclass(frozen=True)
class Assumptions:
    """What the user says about the cluster on the command line. This overrides what a recording says."""

    config: Config
    system_ns: str | None = None
    namespace_labels: Labels | None = None
    lists: Mapping[str, Names] = field(default_factory=dict)


@dataclass(frozen=True)
class Outcome:
    """The result of replaying one review."""

    where: str  # the review's file and line
    review: Review
    verdict: Verdict
    notes: list[str]  # explanations of the verdict, for a person

    @property
    def answer(self) -> Json:
        """The AdmissionReview that the webhook would send back."""
        return respond(self.review, self.verdict)


def replay(saved: Saved, assumptions: Assumptions) -> Outcome:
    """Decides a saved review.

    A recording goes through the one phase that was recorded. Any other review is mutated and then validated, as the API
    server would do.
    """
    try:
        review = _read_review(saved.value)
        request = review.request
        recorded = _read_circumstances(saved.value)
        facts = _recorded_facts(recorded, assumptions) if recorded else _assumed_facts(request, assumptions)
    except Problem as error:
        raise Problem(f"{saved.where}: {error}") from None

    needing_join = [scope.name for scope in scopes_needing_join(request, facts.config, facts.system_ns)]
    if not recorded:
        verdict = mutate(request, facts)
        verdict.refusal = validate(_with_label_changes(request, verdict), facts).refusal
    elif recorded.lacks_join and recorded.lacks_join in needing_join:
        verdict = refuse_join(request, recorded.lacks_join)
    elif recorded.phase == "mutate":
        verdict = mutate(request, facts)
    else:
        verdict = validate(request, facts)

    if verdict.refusal:
        notes = []
    elif needing_join:
        notes = [f"needs join on scope {quote(name)}, which only a cluster can check" for name in needing_join]
    else:
        notes = _explain_tags(request, facts)
    return Outcome(saved.where, review, verdict, notes)


def _read_review(document: Json) -> Review:
    """Parses a whole AdmissionReview, or just the request inside one."""
    if "request" not in document:
        if _REQUEST_KEYS.isdisjoint(document):
            what = "a response" if "response" in document else f"of kind {quote(document.get('kind', 'unknown'))}"
            raise Problem(f"this is {what}; expected an AdmissionReview, or the request inside one")
        document = {"request": document}
    request = document["request"]
    _respell(document, ("kind", "apiVersion"), str)
    _respell(request, ("operation",), str.upper)
    _respell(request, ("namespace", "subResource"), str.lower)
    _respell(_dig(request, "resource"), ("resource", "group"), str.lower)
    for key in ("object", "oldObject"):
        labels = _dig(request, key, "metadata", "labels")
        if isinstance(labels, dict):
            _make_values_text(labels)
    review = {"apiVersion": VERSIONS[0], "kind": "AdmissionReview", **document}
    return parse_review(json.dumps(review, ensure_ascii=False).encode(errors="replace"))


def _respell(mapping: Any, keys: tuple[str, ...], set_case: Callable[[str], str]) -> None:
    """Trims the strings under these keys, and corrects their case. `parse_review` reports values of other types."""
    for key in keys:
        value = _dig(mapping, key)
        if isinstance(value, str):
            mapping[key] = set_case(value.strip())


def _make_values_text(labels: Json) -> None:
    """Turns unquoted whole numbers and booleans into text. Refuses a value whose spelling YAML may have changed."""
    for key, value in labels.items():
        if isinstance(value, Ambiguous) or type(value) is float:
            raise Problem(f"the label {quote(key)} has the bare value {value}; put it in quotes")
        if isinstance(value, int):
            labels[key] = str(value).lower()


def _dig(value: Any, *keys: str) -> Any:
    """The value under a path of keys, or None if a key is missing or a value on the way is no mapping."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _read_circumstances(document: Json) -> Circumstances | None:
    """What the webhook knew, if the document is a recording."""
    try:
        recorded: Circumstances | None = msgspec.convert(document.get("nsgate"), Circumstances | None, strict=False)
        if recorded:
            for patterns in recorded.lists.values():
                for pattern in patterns:
                    name_pattern(pattern)  # raises ValueError for a malformed pattern
    except (msgspec.ValidationError, ValueError) as error:
        raise Problem(f'the recording\'s "nsgate" key is damaged, or from a newer release: {error}') from None
    return recorded


def _recorded_facts(recorded: Circumstances, assumptions: Assumptions) -> Facts:
    labels = recorded.namespace_labels if assumptions.namespace_labels is None else assumptions.namespace_labels
    recorded_lists = {name: Names(patterns) for name, patterns in recorded.lists.items()}
    return Facts(
        config=assumptions.config,
        system_ns=assumptions.system_ns or recorded.system_ns,
        namespace_labels=labels,
        lists={**recorded_lists, **assumptions.lists},
        settled=recorded.settled,
        held=recorded.held,
        barred=recorded.barred,
    )


def _assumed_facts(request: Request, assumptions: Assumptions) -> Facts:
    """The facts for a review that is no recording. Raises if the user has not given a live list that it needs."""
    system_ns = assumptions.system_ns or install.DEFAULT_NAMESPACE
    for scope in tagging_scopes(request, assumptions.config, system_ns):
        list_name = scope.namespaces.live_list
        if list_name and list_name not in assumptions.lists:
            raise Problem(f"scope {quote(scope.name)} has a live list; give it with --list {list_name}=FILE")
    return Facts(assumptions.config, system_ns, assumptions.namespace_labels or {}, assumptions.lists)


def _with_label_changes(request: Request, verdict: Verdict) -> Request:
    """The request as the validating phase sees it, after the mutating phase's verdict has been applied."""
    if not verdict.labels:
        return request
    metadata = replace(request.new.meta, labels=with_changes(request.new.labels, verdict.labels))
    return replace(request, object=replace(request.new, metadata=metadata))


def _explain_tags(request: Request, facts: Facts) -> list[str]:
    """Says why the object has or lacks each tag."""
    notes = []
    for scope in tagging_scopes(request, facts.config, facts.system_ns):
        phrase = _MEMBERSHIP_PHRASES[facts.is_member(scope, request.namespace or "")]
        notes.append(f"namespace {quote(request.namespace)} {phrase} scope {quote(scope.name)}")
    if notes:
        return notes
    if request.resource_name not in facts.config.tagging:
        return [f"no scope tags {request.resource_name}"]
    if not request.namespace:
        return ["the review names no namespace"]
    if request.username == install.username("keeper", facts.system_ns):
        return ["the keeper's writes are left alone"]
    return ["this kind of request sets no labels"]
