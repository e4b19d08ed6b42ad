"""`engine: policy`: a scope's tagging as MutatingAdmissionPolicies, with the conditions of its webhook entries."""

import re

from nsgate.core.base.errors import Problem, quote
from nsgate.core.base.yamlio import Json
from nsgate.core.kube.kinds import built_in
from nsgate.core.model import install
from nsgate.core.model.config import Config
from nsgate.core.model.membership import NAME_LABEL, cel, cel_label, compile_cel
from nsgate.core.model.tags import Tag
from nsgate.deploy.render.objects import admission_rules, manifest
from nsgate.deploy.render.registrations import foreign, inside

VERSIONS = ("v1", "v1beta1")
FLAGS = ("--feature-gates=MutatingAdmissionPolicy=true", "--runtime-config=admissionregistration.k8s.io/v1beta1=true")
KINDS = tuple(
    built_in(f"admissionregistration.k8s.io/{version}", kind)
    for kind in ("MutatingAdmissionPolicyBinding", "MutatingAdmissionPolicy")
    for version in VERSIONS
)
PROBE = "nsgate.dev/probe"


def version_for(kubernetes: str) -> str:
    if not (found := re.match(r"v?1\.([0-9]{1,3})($|[-+.])", kubernetes.strip())):
        raise Problem(f"--kubernetes-version: {quote(kubernetes)} is not a version such as 1.36")
    return "v1" if int(found[1]) >= 36 else "v1beta1"


def tagging_policies(config: Config, system_ns: str, version: str) -> list[Json]:
    """Always the same two for a scope: `kubectl apply` removes nothing, so one left over would go on acting."""
    objects = []
    for scope in (each for each in config.scopes if each.engine == "policy" and each.tagged):
        name, tag = f"nsgate.{scope.name}", scope.tag
        strip = f"({compile_cel(scope, system_ns, 'namespaceObject')}) ? [] : ({_undo(tag)})"
        objects += _policy(f"{name}.outside", version, foreign("mutate", scope, system_ns, "outside"), strip)
        objects += _policy(f"{name}.inside", version, inside("mutate", scope, system_ns), _set(tag.key, cel(tag.value)))
    return objects + (_probe(system_ns, version) if objects else [])


def _path(key: str) -> str:
    return cel("/metadata/labels/" + key.replace("/", "~1"))


def _set(key: str, value: str) -> str:
    return (
        f"(has(object.metadata.labels) ? [JSONPatch{{op: 'add', path: {_path(key)}, value: {value}}}] : "
        f"[JSONPatch{{op: 'add', path: '/metadata/labels', value: {{{cel(key)}: {value}}}}}])"
    )


def _undo(tag: Tag) -> str:
    old = cel_label("oldObject", tag.key)
    removal = f"[JSONPatch{{op: 'remove', path: {_path(tag.key)}}}]"
    return f"oldObject != null && {old}.hasValue() ? {_set(tag.key, f'{old}.value()')} : {removal}"


def _probe(system_ns: str, version: str) -> list[Json]:
    """Without its feature gate, a server accepts policies and ignores them. This lets a dry run find out."""
    asked = f"request.dryRun && request.name == {cel(install.CONFIG_MAP)} && {cel_label('object', PROBE)}.hasValue()"
    entry = {
        "rules": admission_rules(["configmaps"], ["UPDATE"]),
        "namespaceSelector": {"matchLabels": {NAME_LABEL: system_ns}},
        "matchConditions": [{"name": "asked", "expression": asked}],
        "failurePolicy": "Ignore",
    }
    return _policy("nsgate-probe", version, entry, _set(PROBE, cel("answered")))


def _policy(name: str, version: str, entry: Json, patch: str) -> list[Json]:
    selectors: Json = {key: entry[key] for key in ("namespaceSelector", "objectSelector") if key in entry}
    spec = {
        "matchConstraints": {**selectors, "resourceRules": entry["rules"]},
        "matchConditions": entry["matchConditions"],
        "failurePolicy": entry["failurePolicy"],
        "reinvocationPolicy": "IfNeeded",
        "mutations": [{"patchType": "JSONPatch", "jsonPatch": {"expression": patch}}],
    }
    api_version = f"admissionregistration.k8s.io/{version}"
    return [
        manifest(api_version, "MutatingAdmissionPolicy", name, spec=spec),
        manifest(api_version, "MutatingAdmissionPolicyBinding", name, spec={"policyName": name}),
    ]
