"""Running saved reviews through the webhook's decisions, with no cluster."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import msgspec

from nsgate.core.base.errors import Problem, quote
from nsgate.core.base.yamlio import Ambiguous, Json
from nsgate.core.kube.selector import Labels
from nsgate.core.model import install
from nsgate.core.model.config import Config
from nsgate.core.model.names import Names, name_pattern
from nsgate.webhook.decide import Facts, concerned, moved_across, mutate, refuse_join, validate
from nsgate.webhook.record import Circumstances
from nsgate.webhook.review import VERSIONS, Request, Review, Verdict, parse_review, respond
from nsgate.webhook.saved import Saved


@dataclass(frozen=True)
class Assumptions:
    """What the user says about the cluster. It beats what a recording says."""

    config: Config
    system_ns: str | None = None
    namespace_labels: Labels | None = None
    lists: Mapping[str, Names] = field(default_factory=dict)


@dataclass(frozen=True)
class Outcome:
    where: str
    review: Review
    verdict: Verdict
    notes: list[str]

    @property
    def answer(self) -> Json:
        return respond(self.review, self.verdict)


def replay(saved: Saved, setting: Assumptions) -> Outcome:
    """Mutates and then validates, as the API server would; a recording gets the one phase that it was."""
    try:
        review = _review(saved.value)
        recorded = _circumstances(saved.value)
        facts = _facts(review.request, setting, recorded)
    except Problem as error:
        raise Problem(f"{saved.where}: {error}") from None
    request = review.request
    crossed = [scope.name for scope in moved_across(request, facts.config, facts.system_ns)]
    if recorded and recorded.lacks_join and recorded.lacks_join in crossed:
        verdict = refuse_join(request, recorded.lacks_join)
    elif recorded:
        verdict = mutate(request, facts) if recorded.phase == "mutate" else validate(request, facts)
    else:
        verdict = mutate(request, facts)
        verdict.refusal = validate(_relabelled(request, verdict), facts).refusal
    notes = [f"needs join on scope {quote(name)}, which only a cluster can check" for name in crossed]
    return Outcome(saved.where, review, verdict, [] if verdict.refusal else notes or _notes(request, facts))


def _review(value: Json) -> Review:
    if "request" not in value:
        if not value.keys() & {"uid", "operation", "object", "resource"}:
            what = "a response" if "response" in value else f"of kind {quote(value.get('kind', 'unknown'))}"
            raise Problem(f"this is {what}; expected an AdmissionReview, or the request inside one")
        value = {"request": value}
    request = value["request"]
    for holder, keys, spelt in (
        (request, ("operation",), str.upper),
        (request, ("namespace", "subResource"), str.lower),
        (_dig(request, "resource"), ("resource", "group"), str.lower),
        (value, ("kind", "apiVersion"), str),
    ):
        for key in (each for each in keys if isinstance(_dig(holder, each), str)):
            holder[key] = spelt(holder[key].strip())
    for key in ("object", "oldObject"):
        labels = _dig(value, "request", key, "metadata", "labels")
        for name, text in labels.items() if isinstance(labels, dict) else ():
            if isinstance(text, Ambiguous) or type(text) is float:
                raise Problem(f"the label {quote(name)} has the bare value {text}; put it in quotes")
            if isinstance(text, int):
                labels[name] = str(text).lower()
    envelope = {"apiVersion": VERSIONS[0], "kind": "AdmissionReview", **value}
    return parse_review(json.dumps(envelope, ensure_ascii=False).encode(errors="replace"))


def _dig(value: Any, *keys: str) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _circumstances(value: Json) -> Circumstances | None:
    try:
        recorded: Circumstances | None = msgspec.convert(value.get("nsgate"), Circumstances | None, strict=False)
        for patterns in recorded.lists.values() if recorded else ():
            for pattern in patterns:
                name_pattern(pattern)
    except (msgspec.ValidationError, ValueError) as error:
        raise Problem(f'the recording\'s "nsgate" key is damaged, or from a newer release: {error}') from None
    return recorded


def _facts(request: Request, setting: Assumptions, recorded: Circumstances | None) -> Facts:
    system_ns = setting.system_ns or (recorded.system_ns if recorded else install.DEFAULT_NAMESPACE)
    if recorded:
        labels = recorded.namespace_labels if setting.namespace_labels is None else setting.namespace_labels
        lists = {**{name: Names(patterns) for name, patterns in recorded.lists.items()}, **setting.lists}
        return Facts(
            setting.config, system_ns, labels, lists, recorded.settled, held=recorded.held, barred=recorded.barred
        )
    for scope in concerned(request, setting.config, system_ns):
        if (name := scope.namespaces.live_list) and name not in setting.lists:
            raise Problem(f"scope {quote(scope.name)} has a live list; give it with --list {name}=FILE")
    return Facts(setting.config, system_ns, setting.namespace_labels or {}, setting.lists)


def _relabelled(request: Request, verdict: Verdict) -> Request:
    if not verdict.labels:
        return request
    labels = {key: value for key, value in {**request.new.labels, **verdict.labels}.items() if value is not None}
    change = msgspec.structs.replace
    return change(request, object=change(request.new, metadata=change(request.new.meta, labels=labels)))


def _notes(request: Request, facts: Facts) -> list[str]:
    """Why the tags are as they are."""
    if scopes := concerned(request, facts.config, facts.system_ns):
        words = {True: "is in", False: "is not in", None: "was not known to be in"}
        return [
            f"namespace {quote(request.namespace)} {words[facts.is_member(scope, request.namespace or '')]} "
            f"scope {quote(scope.name)}"
            for scope in scopes
        ]
    if request.resource_name not in facts.config.tagging:
        return [f"no scope tags {request.resource_name}"]
    if not request.namespace:
        return ["the review names no namespace"]
    if request.username == install.username("keeper", facts.system_ns):
        return ["the keeper's writes are left alone"]
    return ["this kind of request sets no labels"]
