"""The two webhook registrations. Their conditions call the webhook only when `webhook.decide` would act."""

import base64
from collections.abc import Iterable, Iterator

from nsgate.core.base.errors import Problem
from nsgate.core.base.yamlio import Json
from nsgate.core.kube.kinds import REGISTRATIONS
from nsgate.core.kube.selector import Term
from nsgate.core.model import install
from nsgate.core.model.config import Config
from nsgate.core.model.membership import NAME_LABEL, cel, cel_label, compile_rule, opt_in_guard
from nsgate.core.model.needs import needs_webhook
from nsgate.core.model.scope import Scope
from nsgate.deploy.render.objects import admission_rules, applied_size, manifest
from nsgate.webhook.decide import WORKLOAD_RESOURCES, Phase
from nsgate.webhook.review import WRITES

_TIMEOUT_SECONDS = 5
_PART_BYTES = 200 << 10
_LABELS_TO_COME = (  # as `decide.awaits_labels`
    "request.operation == 'CREATE' && request.resource.group == 'batch' && request.resource.resource == 'jobs' && "
    "!dyn(object).spec.?manualSelector.orValue(false) && (!has(object.metadata.labels) || "
    "dyn(object).metadata.labels == dyn(object).spec.template.?metadata.?labels.orValue({}))"
)
_ABSENT = cel("?")  # no label can have this value


def registrations(config: Config, system_ns: str, ca_bundle: bytes = b"") -> list[Json]:
    """As many of each kind as it takes for `kubectl apply` to fit each into its annotation."""
    if not needs_webhook(config):
        return []
    objects = []
    for kind, wanted in zip(REGISTRATIONS, entries(config, system_ns), strict=True):
        parts: list[list[Json]] = [[]]
        room = _PART_BYTES
        for entry in wanted:
            if ca_bundle:
                entry["clientConfig"]["caBundle"] = base64.b64encode(ca_bundle).decode()
            if (size := applied_size(entry)) > room and parts[-1]:
                parts, room = [*parts, []], _PART_BYTES
            parts[-1].append(entry)
            room -= size
        if len(parts) > len(install.REGISTRATION_PARTS):
            raise Problem(
                f"the webhook entries need more than {len(install.REGISTRATION_PARTS)} registrations; "
                "merge scopes, or shorten their names and resources"
            )
        named = zip(install.REGISTRATION_PARTS, parts, strict=False)
        objects += [manifest(kind.api_version, kind.kind, name, webhooks=part) for name, part in named]
    return objects


def entries(config: Config, system_ns: str) -> tuple[list[Json], list[Json]]:
    """The mutating ones, and the validating ones."""
    tagging = [scope for scope in config.scopes if scope.engine == "webhook" and scope.tagged]
    mutating = [*_selectors(config, system_ns)]
    mutating += [entry for scope in tagging for entry in _outside("mutate", scope, system_ns)]
    # These come later, so that a tag which one of them adds is not shown to the others.
    mutating += [inside("mutate", scope, system_ns) for scope in tagging]
    mutating += [_draining(scope, system_ns) for scope in config.scopes if scope.viewers and scope.tagged]
    # The guards come first, so that other scopes never push one into the next registration.
    validating = [_config_check(system_ns)]
    validating += [_join_check(scope, system_ns) for scope in config.scopes if scope.opt_in == "restricted"]
    for scope in (each for each in config.scopes if each.tagged):
        validating += [*_outside("validate", scope, system_ns), inside("validate", scope, system_ns)]
    return mutating, validating


class _Tests:
    """CEL about a scope's tag on the object that is being written."""

    def __init__(self, scope: Scope, system_ns: str) -> None:
        tag = scope.tag
        new = f"{cel_label('object', tag.key)}.orValue({_ABSENT})"
        old = f"(oldObject == null ? {_ABSENT} : {cel_label('oldObject', tag.key)}.orValue({_ABSENT}))"
        self.by_user = f"request.userInfo.username != {cel(install.username('keeper', system_ns))}"
        self.changed = f"{new} != {old}"
        self.due = f"{new} == {_ABSENT}" if tag.borrowed else f"{new} != {cel(tag.value)}"
        self.added = f"{new} == {cel(tag.value)} && {old} != {cel(tag.value)}"
        self.dropped = f"{self.due} && {old} == {cel(tag.value)}"
        if not scope.tags_while_draining:
            self.dropped += " && has(object.metadata.finalizers)"


def inside(phase: Phase, scope: Scope, system_ns: str) -> Json:
    rule, tests = compile_rule(scope, system_ns, "request.namespace"), _Tests(scope, system_ns)
    fails = scope.failure_policy == "Fail"
    wrong = [tests.due]
    if phase == "validate" and not fails:
        wrong.append(tests.changed)
    else:
        # Most kinds ignore labels sent to /status, so a call helps only when the write itself changes the tag.
        wrong.append(f"(request.?subResource.orValue('') == '' || {tests.changed})")
    if fails:
        wrong.append("!has(object.metadata.deletionTimestamp)")
    if "jobs.batch" in scope.tagged:
        wrong.append(f"!({_LABELS_TO_COME})")
    entry = _tag_entry(
        phase, scope, system_ns, "inside", "inside", (*rule.terms, Term(NAME_LABEL, "NotIn", (system_ns,)))
    )
    # Spares a tagged object the CEL, in both phases. It matches the old object or the new, so it hides no fault.
    entry["objectSelector"] = {"matchExpressions": [Term(scope.tag.key, "NotIn", (scope.tag.value,)).expression()]}
    entry["matchConditions"] = _conditions(
        wrong_tag=" && ".join([tests.by_user, rule.condition, "object != null", *wrong])
    )
    if fails and phase == "mutate":
        entry["failurePolicy"] = "Fail"
    return entry


def _outside(phase: Phase, scope: Scope, system_ns: str) -> Iterator[Json]:
    """A selector cannot say "or", so each way of being outside takes an entry. No two match one namespace."""
    rule = compile_rule(scope, system_ns, "request.namespace", named=bool(scope.namespaces.from_config_map))
    for index, term in enumerate(rule.terms):
        yield foreign(phase, scope, system_ns, f"outside-{index + 1}", terms=(*rule.terms[:index], term.negated()))
    if scope.namespaces.live_list and phase == "mutate":  # only the webhook knows the list
        yield foreign(phase, scope, system_ns, "outside-by-name", "unlisted", rule.terms)
    else:
        yield foreign(phase, scope, system_ns, "outside-by-name", terms=rule.terms, not_member=f"!({rule.condition})")


def foreign(
    phase: Phase,
    scope: Scope,
    system_ns: str,
    name: str,
    side: str = "outside",
    terms: Iterable[Term] = (),
    **more: str,
) -> Json:
    """For a write that would be wrong outside the scope, in the namespaces that `terms` and `more` CEL admit."""
    tests, entry = _Tests(scope, system_ns), _tag_entry(phase, scope, system_ns, name, side, terms)
    wrong = f"({tests.added}) || ({tests.dropped})" if scope.drains and phase == "mutate" else tests.added
    # Matches the old object or the new, and costs less than CEL on all the untagged writes out there.
    entry["objectSelector"] = {"matchLabels": {scope.tag.key: scope.tag.value}}
    entry["matchConditions"] = _conditions(
        wrong_tag=" && ".join([*more.values(), tests.by_user, f"object != null && ({wrong})"])
    )
    return entry


def _draining(scope: Scope, system_ns: str) -> Json:
    """For what a viewer creates and "inside" has left untagged. Only the webhook knows whether that drains."""
    entry = _tag_entry("mutate", scope, system_ns, "draining", "draining", ())
    entry["rules"] = admission_rules(scope.tagged, ["CREATE"])
    entry["matchConditions"] = _conditions(
        by_viewer=f"request.userInfo.username in {cel(scope.viewer_names)}", wrong_tag=_Tests(scope, system_ns).due
    )
    return entry


def _config_check(system_ns: str) -> Json:
    entry = _entry("config", "/validate", system_ns, admission_rules(["configmaps"], WRITES))
    entry["namespaceSelector"] = {"matchLabels": {NAME_LABEL: system_ns}}
    entry["matchConditions"] = _conditions(ours=f"object.metadata.name == {cel(install.CONFIG_MAP)}")
    return entry


def _join_check(scope: Scope, system_ns: str) -> Json:
    """Fails closed. Those who hold `join` never reach the webhook, so an outage does not stop them."""
    name, condition = opt_in_guard(scope, system_ns)
    rules = admission_rules(["namespaces"], WRITES, ("status", "finalize"), "Cluster")
    entry = _entry("", f"/validate/{scope.name}/join", system_ns, rules)
    return {**entry, "name": name, "failurePolicy": "Fail", "matchConditions": _conditions(unauthorised_move=condition)}


def _selectors(config: Config, system_ns: str) -> Iterator[Json]:
    """For a workload that is about to get a tag into its selector, which can never be changed."""
    if any(scope.tagged and not scope.tag.borrowed for scope in config.scopes):
        entry = _entry("selectors", "/mutate", system_ns, admission_rules(WORKLOAD_RESOURCES, WRITES))
        spared = Term(NAME_LABEL, "NotIn", tuple(sorted({system_ns, "kube-system"})))
        new, old = (f"{obj}.spec.?selector.?matchLabels.orValue({{}})" for obj in ("object", "oldObject"))
        copied = f"{new}.exists(k, k.startsWith({cel(install.TAG_PREFIX)}) && (oldObject == null || !(k in {old})))"
        selector = {"matchExpressions": [spared.expression()]}
        yield {**entry, "namespaceSelector": selector, "matchConditions": _conditions(selects_tag=copied)}


def _tag_entry(phase: Phase, scope: Scope, system_ns: str, name: str, side: str, terms: Iterable[Term]) -> Json:
    rules = admission_rules(scope.tagged, WRITES, ["status"])
    entry = _entry(f"{name}.{scope.name}", f"/{phase}/{scope.name}/{side}", system_ns, rules)
    if expressions := [term.expression() for term in terms]:
        entry["namespaceSelector"] = {"matchExpressions": expressions}
    if phase == "mutate":
        entry["reinvocationPolicy"] = "IfNeeded"
    return entry


def _entry(name: str, path: str, system_ns: str, rules: list[Json]) -> Json:
    service = {"namespace": system_ns, "name": install.process_name("webhook"), "port": install.TLS_PORT}
    return {
        "name": f"{name}.nsgate.dev",
        "clientConfig": {"service": {**service, "path": path}},
        "admissionReviewVersions": ["v1", "v1beta1"],
        "sideEffects": "None",
        "failurePolicy": "Ignore",
        "timeoutSeconds": _TIMEOUT_SECONDS,
        "rules": rules,
    }


def _conditions(**expressions: str) -> list[Json]:
    """The API server evaluates each in full, so one that is joined by && costs a write less."""
    return [{"name": name.replace("_", "-"), "expression": text} for name, text in expressions.items()]
