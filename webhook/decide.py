"""The admission decisions, as pure functions of a request and the facts about its namespace.

A *tag* is the label that marks the objects in a scope's namespaces (its *members*). The mutating phase corrects a wrong
tag. The validating phase refuses a tag that is still wrong after all mutators have run, and a config that does not
parse. The running webhook and `nsgate replay` both call these functions. `deploy.render.registrations` states the same
conditions in CEL, so that the API server calls only when a tag is wrong.
"""

from collections.abc import Collection, Mapping
from typing import Literal

import msgspec

from nsgate.core.base.errors import Problem, quote
from nsgate.core.kube.selector import Labels
from nsgate.core.model import install
from nsgate.core.model.config import Config
from nsgate.core.model.configfile import parse_config
from nsgate.core.model.grants import listed_finalizers
from nsgate.core.model.membership import is_eligible, is_member
from nsgate.core.model.names import Names
from nsgate.core.model.scope import Scope
from nsgate.webhook.response import Verdict
from nsgate.webhook.review import WRITES, Request

Phase = Literal["mutate", "validate"]

# The resources whose selector cannot be changed later. A tag must stay out of such a selector.
WORKLOAD_RESOURCES = ("daemonsets.apps", "deployments.apps", "replicasets.apps", "statefulsets.apps")

# What can be wrong with one scope's tag in one write.
_Fault = Literal[
    "missing",  # in a member, the object lacks the tag, and this write did not change that label
    "overwritten",  # in a member, this write removes the tag or gives it a wrong value
    "foreign",  # outside the scope, this write adds the tag
    "draining",  # in a namespace that is leaving, the object lacks the tag, and the operator must still see the object
]


class Facts(msgspec.Struct, frozen=True):
    """Everything that a decision needs besides the request."""

    config: Config
    system_ns: str
    # The labels of the request's namespace. While they are unknown, tags are left alone.
    namespace_labels: Labels | None = None
    # The live lists by name. The tag of a scope whose list is absent is left alone.
    lists: Mapping[str, Names] = {}
    # Whether these facts are unchanged since before the request began, so that the request cannot be racing a change.
    settled: bool = True
    # The name of the ConfigMap that holds nsgate's config.
    config_map: str = install.CONFIG_MAP
    # The scopes that drain, and in which the keeper has recorded the namespace as a member or as draining.
    held: Collection[str] = ()
    # The scopes with `optIn: restricted` that the namespace cannot join until their webhook entry is registered.
    barred: Collection[str] = ()
    # The results of `is_member` by scope and namespace. The webhook reuses one Facts for many reviews.
    _memberships: dict[tuple[str, str], bool | None] = {}

    def is_member(self, scope: Scope, namespace: str) -> bool | None:
        """Whether the namespace is a member of the scope, or None if these facts cannot tell."""
        key = (scope.name, namespace)
        if key not in self._memberships:
            self._memberships[key] = self._judge_membership(scope, namespace)
        return self._memberships[key]

    def _judge_membership(self, scope: Scope, namespace: str) -> bool | None:
        list_name = scope.namespaces.live_list
        if self.namespace_labels is None or (list_name and list_name not in self.lists):
            return None
        if scope.name in self.barred:
            return False
        return is_member(scope, namespace, self.namespace_labels, self.system_ns, self.lists.get(list_name))


def tagging_scopes(request: Request, config: Config, system_ns: str) -> tuple[Scope, ...]:
    """The scopes whose tag is checked on this request. The keeper's own writes are never checked."""
    if (
        not request.namespace
        or request.operation not in WRITES
        or request.sub_resource not in (None, "", "status")
        or request.username == install.username("keeper", system_ns)
    ):
        return ()
    return config.tagging.get(request.resource_name, ())


def mutate(request: Request, facts: Facts) -> Verdict:
    """The changes that make the object's tags right, and that keep tags out of a workload's selector."""
    verdict = Verdict()
    for scope in tagging_scopes(request, facts.config, facts.system_ns):
        tag = scope.tag
        fault = _find_fault(request, scope, facts)
        if fault == "foreign":
            verdict.labels[tag.key] = request.old.labels.get(tag.key)
            verdict.warnings.append(f"nsgate removed the label {tag}: {_membership_phrase(request, scope, 'is not')}")
        elif fault:
            verdict.labels[tag.key] = tag.value
    if request.resource.group == "apps" and request.resource_name in WORKLOAD_RESOURCES:
        verdict.unselected = _tags_added_to_selector(request)
        for key in verdict.unselected:
            verdict.warnings.append(
                f"nsgate removed {key} from the selector: a selector cannot change, and an opt-out takes the tag away"
            )
    return verdict


def validate(request: Request, facts: Facts) -> Verdict:
    """Refuses a broken config, and a tag that is still wrong although the write cannot have raced a change."""
    config_error = _config_error(request, facts)
    if config_error:
        return Verdict(refusal=config_error)
    if not facts.settled:
        return Verdict()
    for scope in tagging_scopes(request, facts.config, facts.system_ns):
        fault = _find_fault(request, scope, facts)
        if fault == "foreign":
            return _refuse_tag(request, scope, in_scope=False)
        # A tag that is merely missing may mean that the mutating call failed, which failurePolicy Ignore lets pass.
        if fault == "overwritten" or (fault == "missing" and scope.failure_policy == "Fail"):
            return _refuse_tag(request, scope, in_scope=True)
    return Verdict()


def scopes_needing_join(request: Request, config: Config, system_ns: str) -> list[Scope]:
    """The restricted scopes that a write to a Namespace joins or leaves. The user needs the verb `join` on those."""
    if request.resource_name != "namespaces" or request.operation not in WRITES:
        return []

    def joins_or_leaves(scope: Scope) -> bool:
        name = request.object_name
        named = bool(scope.namespaces.from_config_map)
        is_update = request.operation == "UPDATE"
        was_inside = is_update and is_eligible(scope, name, request.old.labels, system_ns, named=named)
        is_inside = is_eligible(scope, name, request.new.labels, system_ns, named=named)
        return was_inside != is_inside

    return [scope for scope in config.scopes if scope.opt_in == "restricted" and joins_or_leaves(scope)]


def refuse_join(request: Request, scope: str) -> Verdict:
    """The refusal for a user whom the API server's authorizer has found to lack the verb `join` on the scope."""
    return Verdict(
        refusal=f"{quote(request.username)} may not move namespace {quote(request.object_name)} into or out of "
        f"scope {quote(scope)}. That takes a ClusterRoleBinding to a ClusterRole with the rule "
        f"{{apiGroups: [nsgate.dev], resources: [scopes], resourceNames: [{quote(scope)}], verbs: [join]}}"
    )


def _find_fault(request: Request, scope: Scope, facts: Facts) -> _Fault | None:
    """What is wrong with the scope's tag in this write, or None if the webhook should leave the tag alone."""
    member = facts.is_member(scope, request.namespace or "")
    if member is None:
        return None
    tag = scope.tag
    new_labels = request.new.labels
    old_labels = request.old.labels
    label_changed = new_labels.get(tag.key) != old_labels.get(tag.key)
    if request.sub_resource and not label_changed:  # a write to the status matters only if it changes the tag
        return None

    if member:
        if not tag.is_missing_from(new_labels) or _is_job_awaiting_labels(request):
            return None
        # Under Fail the API server does not send objects that are being deleted, or an outage of the webhook would
        # block the removal of their finalizers.
        if scope.failure_policy == "Fail" and request.new.meta.deletion_timestamp:
            return None
        return "overwritten" if label_changed else "missing"

    if scope.tags_while_draining and scope.name in facts.held:
        needs_tag = tag.is_missing_from(new_labels) and not _is_job_awaiting_labels(request)
        return "draining" if needs_tag else None

    if label_changed and tag.is_on(new_labels):
        return "foreign"

    # The keeper may not have recorded the drain yet, so a stored tag counts as the sign of a drain.
    drops_tag = tag.is_on(old_labels) and tag.is_missing_from(new_labels)
    if drops_tag and (scope.tags_while_draining or listed_finalizers(scope, request.new.meta.finalizers or ())):
        return "draining"
    return None


def _is_job_awaiting_labels(request: Request) -> bool:
    """Whether the request creates a Job that has no labels of its own.

    Such a Job takes its template's labels, which the API server completes only after admission. Any patch would prevent
    that, so the keeper tags the Job once it is stored.
    """
    if (request.resource.resource, request.resource.group, request.operation) != ("jobs", "batch", "CREATE"):
        return False
    job = request.new.workload
    labels = request.new.labels
    return not job.manual_selector and (not labels or labels == job.template.metadata.labels)


def _tags_added_to_selector(request: Request) -> list[str]:
    """The tags that this write adds to a workload's selector. A selector that has nothing but tags is left alone."""
    if request.operation not in WRITES or request.sub_resource:
        return []
    new_selector = request.new.workload.selector.match_labels
    old_selector = request.old.workload.selector.match_labels
    tag_keys = [key for key in new_selector if key.startswith(install.TAG_PREFIX)]
    if len(tag_keys) == len(new_selector):
        return []
    return [key for key in tag_keys if key not in old_selector]


def _refuse_tag(request: Request, scope: Scope, *, in_scope: bool) -> Verdict:
    membership = _membership_phrase(request, scope, "is" if in_scope else "is not")
    must = "must" if in_scope else "must not"
    return Verdict(
        refusal=f"{membership}, so this object {must} have the label {scope.tag}. "
        "nsgate corrects that itself: try again, and if this recurs, look for another mutating "
        "webhook or policy that changes the label"
    )


def _membership_phrase(request: Request, scope: Scope, verb: str) -> str:
    return f"namespace {quote(request.namespace)} {verb} in scope {quote(scope.name)}"


def _config_error(request: Request, facts: Facts) -> str | None:
    """Why the config in this write to nsgate's ConfigMap is broken. None for a good config, and for any other write."""
    if request.namespace != facts.system_ns or request.operation not in WRITES:
        return None
    if request.resource_name != "configmaps" or request.object_name != facts.config_map:
        return None
    text = request.new.config_map_value(install.CONFIG_KEY)
    if request.operation == "UPDATE" and text == request.old.config_map_value(install.CONFIG_KEY):
        return None  # a config that broke during an outage must not block edits to labels or finalizers
    if text is None:
        return f'nsgate\'s ConfigMap needs the key "{install.CONFIG_KEY}"'
    try:
        parse_config(text, install.CONFIG_KEY)
    except Problem as error:
        return str(error)
    return None
