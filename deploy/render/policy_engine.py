"""Renders the MutatingAdmissionPolicies that put a scope's label (tag) on objects, for a scope with `engine: policy`.

They do that in place of the webhook. Each policy takes its rules and conditions from the webhook entry that it
replaces, so both engines act on the same writes. The webhook's validating entries stay.
"""

import re

from nsgate.core.base.errors import Problem, quote
from nsgate.core.base.yamlio import Json
from nsgate.core.kube.kinds import built_in
from nsgate.core.model import install
from nsgate.core.model.config import Config
from nsgate.core.model.membership import NAME_LABEL, cel, cel_label, compile_cel
from nsgate.core.model.scope import Scope
from nsgate.core.model.tags import Tag
from nsgate.deploy.render.objects import admission_rules, manifest, named_expressions
from nsgate.deploy.render.tag_entries import TagEntries

VERSIONS = ("v1", "v1beta1")  # the API versions of MutatingAdmissionPolicy, newest first
# An API server before Kubernetes 1.36 needs both of these flags.
FLAGS = ("--feature-gates=MutatingAdmissionPolicy=true", "--runtime-config=admissionregistration.k8s.io/v1beta1=true")
KINDS = (
    built_in("admissionregistration.k8s.io/v1", "MutatingAdmissionPolicyBinding"),
    built_in("admissionregistration.k8s.io/v1beta1", "MutatingAdmissionPolicyBinding"),
    built_in("admissionregistration.k8s.io/v1", "MutatingAdmissionPolicy"),
    built_in("admissionregistration.k8s.io/v1beta1", "MutatingAdmissionPolicy"),
)
PROBE = "nsgate.dev/probe"  # the label by which a dry run asks whether the policies work
_FIRST_MINOR_WITH_V1 = 36


def version_for(kubernetes: str) -> str:
    """Returns the API version in which a release of Kubernetes serves MutatingAdmissionPolicies."""
    match = re.match(r"v?1\.([0-9]{1,3})($|[-+.])", kubernetes.strip())
    if not match:
        raise Problem(f"--kubernetes-version: {quote(kubernetes)} is not a version such as 1.36")
    return "v1" if int(match[1]) >= _FIRST_MINOR_WITH_V1 else "v1beta1"


def tagging_policies(config: Config, system_ns: str, version: str) -> list[Json]:
    objects = []
    for scope in config.scopes:
        if scope.engine == "policy" and scope.tagged:
            objects += _policies_of(scope, system_ns, version)
    if objects:
        objects += _probe_policy(system_ns, version)
    return objects


def _policies_of(scope: Scope, system_ns: str, version: str) -> list[Json]:
    """Returns one policy that tags objects in the members, and one that undoes a change of the tag elsewhere.

    A scope always has just these two, since `kubectl apply` removes nothing, and a left-over policy would go on acting.
    """
    entries = TagEntries("mutate", scope, system_ns)
    is_member = compile_cel(scope, system_ns, "namespaceObject")
    undo_outside = f"({is_member}) ? [] : ({_undo_patch(scope.tag)})"
    add_tag = _set_label_patch(scope.tag.key, cel(scope.tag.value))
    return [
        *_policy(f"nsgate.{scope.name}.outside", version, entries.outside_entry("outside"), undo_outside),
        *_policy(f"nsgate.{scope.name}.inside", version, entries.inside(), add_tag),
    ]


def _label_path(key: str) -> str:
    """Returns CEL for the JSON Pointer to a label."""
    return cel("/metadata/labels/" + key.replace("/", "~1"))


def _set_label_patch(key: str, value: str) -> str:
    """Returns CEL for a patch that sets a label to the CEL `value`, and creates `metadata.labels` if it is missing."""
    add_label = "[JSONPatch{op: 'add', path: " + _label_path(key) + ", value: " + value + "}]"
    add_all_labels = "[JSONPatch{op: 'add', path: '/metadata/labels', value: {" + cel(key) + ": " + value + "}}]"
    return f"(has(object.metadata.labels) ? {add_label} : {add_all_labels})"


def _undo_patch(tag: Tag) -> str:
    """Returns CEL for a patch that gives the tag's key its stored value again, or removes the key if it had none."""
    old = cel_label("oldObject", tag.key)
    restore = _set_label_patch(tag.key, f"{old}.value()")
    remove = "[JSONPatch{op: 'remove', path: " + _label_path(tag.key) + "}]"
    return f"oldObject != null && {old}.hasValue() ? {restore} : {remove}"


def _probe_policy(system_ns: str, version: str) -> list[Json]:
    """Returns a policy that sets the label PROBE to "answered" in a dry run, which shows that policies take effect.

    An API server that lacks the feature gate accepts MutatingAdmissionPolicies, and ignores them.
    """
    asked = f"request.dryRun && request.name == {cel(install.CONFIG_MAP)} && {cel_label('object', PROBE)}.hasValue()"
    entry = {
        "rules": admission_rules(["configmaps"], ["UPDATE"]),
        "namespaceSelector": {"matchLabels": {NAME_LABEL: system_ns}},
        "matchConditions": named_expressions({"asked": asked}),
        "failurePolicy": "Ignore",
    }
    return _policy("nsgate-probe", version, entry, _set_label_patch(PROBE, cel("answered")))


def _policy(name: str, version: str, entry: Json, patch: str) -> list[Json]:
    """Returns a policy and its binding, which apply the CEL `patch` to the writes that a webhook `entry` matches."""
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
