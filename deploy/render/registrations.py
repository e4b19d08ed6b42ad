"""The two webhook registrations. Their conditions call the webhook only when `webhook.decide` would act."""

from collections.abc import Iterable, Iterator

from nsgate.core.base.yamlio import Json
from nsgate.core.kube.kinds import REGISTRATIONS
from nsgate.core.kube.selector import Term
from nsgate.core.model import install
from nsgate.core.model.config import Config, Scope
from nsgate.core.model.membership import NAME_LABEL, cel, cel_label, compile_cel, compile_rule
from nsgate.deploy.render.objects import admission_rules, manifest
from nsgate.webhook.decide import Phase
from nsgate.webhook.review import WRITES

_TIMEOUT_SECONDS = 5
_ABSENT = cel("?")  # no label can have this value


def registrations(config: Config, system_ns: str) -> list[Json]:
    tagging = [scope for scope in config.scopes if scope.engine == "webhook" and scope.tagged]
    mutating = [entry for scope in tagging for entry in _outside("mutate", scope, system_ns)]
    # These come later, so that a tag which one of them adds is not shown to the others.
    mutating += [inside("mutate", scope, system_ns) for scope in tagging]
    mutating += [
        _draining(scope, system_ns) for scope in config.scopes if scope.drains and scope.viewers and scope.tagged
    ]
    validating = [_config_check(system_ns)]
    for scope in config.scopes:
        if scope.tagged:
            validating += [*_outside("validate", scope, system_ns), inside("validate", scope, system_ns)]
        if scope.opt_in == "restricted":
            validating.append(_join_check(scope, system_ns))
    return [
        manifest(kind.api_version, kind.kind, install.REGISTRATION, webhooks=entries)
        for kind, entries in zip(REGISTRATIONS, (mutating, validating), strict=True)
    ]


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
        self.dropped = f"{self.due} && {old} == {cel(tag.value)} && has(object.metadata.finalizers)"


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
    entry = _tag_entry(
        phase, scope, system_ns, "inside", "inside", (*rule.terms, Term(NAME_LABEL, "NotIn", (system_ns,)))
    )
    # Spares a tagged object the CEL, in both phases. It matches the old object or the new, so it hides no fault.
    entry["objectSelector"] = {"matchExpressions": [Term(scope.tag.key, "NotIn", (scope.tag.value,)).expression()]}
    entry["matchConditions"] = _conditions(
        by_user=tests.by_user, member=rule.condition, wrong_tag=" && ".join(["object != null", *wrong])
    )
    if fails and phase == "mutate":
        entry["failurePolicy"] = "Fail"
    return entry


def _outside(phase: Phase, scope: Scope, system_ns: str) -> Iterator[Json]:
    """A selector cannot say "or", so each way of being outside takes an entry. No two match one namespace."""
    listed = bool(scope.namespaces.from_config_map)
    rule = compile_rule(scope, system_ns, "request.namespace", named=listed)
    for index, term in enumerate(rule.terms):
        yield foreign(phase, scope, system_ns, f"outside-{index + 1}", terms=(*rule.terms[:index], term.negated()))
    if listed and phase == "mutate":  # only the webhook knows the list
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
    entry["matchConditions"] = _conditions(by_user=tests.by_user, wrong_tag=f"object != null && ({wrong})", **more)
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
    named = bool(scope.namespaces.from_config_map)
    new, old = (compile_cel(scope, system_ns, obj, named=named) for obj in ("object", "oldObject"))
    rules = admission_rules(["namespaces"], WRITES, ("status", "finalize"), "Cluster")
    entry = _entry(f"join.{scope.name}", f"/validate/{scope.name}/join", system_ns, rules)
    entry["failurePolicy"] = "Fail"
    may_join = f"authorizer.group('nsgate.dev').resource('scopes').name({cel(scope.name)}).check('join')"
    entry["matchConditions"] = _conditions(
        unauthorised_move=f"({new}) != (oldObject != null && {old}) && !{may_join}.allowed()"
    )
    return entry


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
    return [{"name": name.replace("_", "-"), "expression": text} for name, text in expressions.items()]
