"""The admission decisions, as pure functions. `render.registrations` says the same in CEL, to spare calls."""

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
from nsgate.webhook.review import WRITES, Request, Verdict

Phase = Literal["mutate", "validate"]
WORKLOAD_RESOURCES = ("daemonsets.apps", "deployments.apps", "replicasets.apps", "statefulsets.apps")


class Facts(msgspec.Struct, frozen=True):
    """What a decision needs besides the request."""

    config: Config
    system_ns: str
    namespace_labels: Labels | None = None  # when unknown, tags are left alone
    lists: Mapping[str, Names] = {}  # a scope whose list is absent is left alone
    # Whether all of this has held since before the request began, so that it cannot be racing a change.
    settled: bool = True
    config_map: str = install.CONFIG_MAP
    held: Collection[str] = ()  # the scopes for which the keeper holds the namespace
    barred: Collection[str] = ()  # those that do not admit it until their guard is registered
    _judged: dict[tuple[str, str], bool | None] = {}

    def is_member(self, scope: Scope, namespace: str) -> bool | None:
        if (key := (scope.name, namespace)) not in self._judged:
            self._judged[key] = self._judge(scope, namespace)
        return self._judged[key]

    def _judge(self, scope: Scope, namespace: str) -> bool | None:
        source = scope.namespaces.live_list
        if self.namespace_labels is None or (source and source not in self.lists):
            return None
        if scope.name in self.barred:
            return False
        return is_member(scope, namespace, self.namespace_labels, self.system_ns, self.lists.get(source))


def concerned(request: Request, config: Config, system_ns: str) -> tuple[Scope, ...]:
    """The scopes whose tag is judged on this request."""
    if (
        not request.namespace
        or request.operation not in WRITES
        or request.sub_resource not in (None, "", "status")
        or request.username == install.username("keeper", system_ns)
    ):
        return ()
    return config.tagging.get(request.resource_name, ())


def mutate(request: Request, facts: Facts) -> Verdict:
    verdict = Verdict()
    for scope in concerned(request, facts.config, facts.system_ns):
        tag = scope.tag
        fault = _fault(request, scope, facts)
        if fault == "foreign":
            verdict.labels[tag.key] = request.old.labels.get(tag.key)
            verdict.warnings.append(f"nsgate removed the label {tag}: {_lookup(request, scope, 'is not')}")
        elif fault:
            verdict.labels[tag.key] = tag.value
    if request.resource.group == "apps" and request.resource_name in WORKLOAD_RESOURCES:
        verdict.unselected = _selected_tags(request)
    for key in verdict.unselected:
        verdict.warnings.append(
            f"nsgate removed {key} from the selector: the tag goes at opt-out, and a selector stays"
        )
    return verdict


def _selected_tags(request: Request) -> list[str]:
    """Those that are new in a selector which selects by something else too."""
    if request.operation not in WRITES or request.sub_resource:
        return []
    new, old = (each.workload.selector.match_labels for each in (request.new, request.old))
    tags = [key for key in new if key.startswith(install.TAG_PREFIX)]
    return [key for key in tags if key not in old] if len(tags) < len(new) else []


def awaits_labels(request: Request) -> bool:
    """A Job with no labels of its own takes its template's, which are completed only after admission.

    Any patch would prevent that, so the keeper tags it once it is stored.
    """
    if (request.resource.resource, request.resource.group, request.operation) != ("jobs", "batch", "CREATE"):
        return False
    job, labels = request.new.workload, request.new.labels
    return not job.manual_selector and (not labels or labels == job.template.metadata.labels)


def validate(request: Request, facts: Facts) -> Verdict:
    if refusal := _broken_config(request, facts):
        return Verdict(refusal=refusal)
    for scope in concerned(request, facts.config, facts.system_ns) if facts.settled else ():
        fault = _fault(request, scope, facts)
        # A tag that is merely missing may mean that our own tagging call failed, which Ignore lets pass.
        if fault in ("foreign", "spoilt") or (fault == "missing" and scope.failure_policy == "Fail"):
            must, verb = ("must not", "is not") if fault == "foreign" else ("must", "is")
            return Verdict(
                refusal=f"{_lookup(request, scope, verb)}, so this object {must} have the label {scope.tag}. "
                "nsgate corrects that itself: try again, and if this recurs, look for another mutating "
                "webhook or policy that changes the label"
            )
    return Verdict()


def moved_across(request: Request, config: Config, system_ns: str) -> list[Scope]:
    """The restricted scopes that this write to a Namespace joins or leaves, and so needs `join` on."""
    if request.resource_name != "namespaces" or request.operation not in WRITES:
        return []

    def crosses(scope: Scope) -> bool:
        name, named = request.object_name, bool(scope.namespaces.from_config_map)
        was = request.operation == "UPDATE" and is_eligible(scope, name, request.old.labels, system_ns, named=named)
        return was != is_eligible(scope, name, request.new.labels, system_ns, named=named)

    return [scope for scope in config.scopes if scope.opt_in == "restricted" and crosses(scope)]


def refuse_join(request: Request, scope: str) -> Verdict:
    """For a request that the API server's authorizer has found to lack `join`."""
    return Verdict(
        refusal=f"{quote(request.username)} may not move namespace {quote(request.object_name)} into or out of "
        f"scope {quote(scope)}. That takes a ClusterRoleBinding to a ClusterRole with the rule "
        f"{{apiGroups: [nsgate.dev], resources: [scopes], resourceNames: [{quote(scope)}], verbs: [join]}}"
    )


def _fault(request: Request, scope: Scope, facts: Facts) -> Literal["missing", "spoilt", "foreign", "draining"] | None:
    tag, new, old = scope.tag, request.new.labels, request.old.labels
    changed = new.get(tag.key) != old.get(tag.key)
    member = facts.is_member(scope, request.namespace or "")
    if member and awaits_labels(request):
        return None
    if member is None or (request.sub_resource and not changed):
        return None
    if member:
        # Under Fail these are not sent to us, or an outage would block the removal of finalizers.
        if not tag.is_missing_from(new) or (scope.failure_policy == "Fail" and request.new.meta.deletion_timestamp):
            return None
        return "spoilt" if changed else "missing"
    if scope.tags_while_draining and scope.name in facts.held:
        return "draining" if tag.is_missing_from(new) and not awaits_labels(request) else None
    if changed and tag.is_on(new):
        return "foreign"
    dropped = tag.is_on(old) and tag.is_missing_from(new)
    if dropped and (scope.tags_while_draining or listed_finalizers(scope, request.new.meta.finalizers or ())):
        return "draining"
    return None


def _lookup(request: Request, scope: Scope, verb: str) -> str:
    return f"namespace {quote(request.namespace)} {verb} in scope {quote(scope.name)}"


def _broken_config(request: Request, facts: Facts) -> str | None:
    ours = ("configmaps", facts.system_ns, facts.config_map)
    if request.operation not in WRITES or (request.resource_name, request.namespace, request.object_name) != ours:
        return None
    text = request.new.text(install.CONFIG_KEY)
    if request.operation == "UPDATE" and text == request.old.text(install.CONFIG_KEY):
        return None  # a config that broke during an outage must not block edits to labels or finalizers
    if text is None:
        return f'nsgate\'s ConfigMap needs the key "{install.CONFIG_KEY}"'
    try:
        parse_config(text, install.CONFIG_KEY)
    except Problem as error:
        return str(error)
    return None
