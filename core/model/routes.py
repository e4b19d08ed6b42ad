"""The routes: cluster-wide rights by which an account that is confined to a scope can get out of it again.

`ROUTES` is the only list of them. `nsgate adopt` closes them, and `nsgate status` and the keeper look for those that
have opened again. Some routes are closed by admission policies, which the renderer writes. Such a route is "held": the
account keeps the right, and a policy refuses the writes that lead out.
"""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from enum import Enum, auto

from nsgate.core.base.errors import closest, quote
from nsgate.core.base.yamlio import Json
from nsgate.core.kube import resources

READS = ("get", "list", "watch")
WRITES = ("create", "update", "patch", "delete", "deletecollection")

CRDS = "customresourcedefinitions.apiextensions.k8s.io"
API_SERVICES = "apiservices.apiregistration.k8s.io"
CLUSTER_ROLES = "clusterroles.rbac.authorization.k8s.io"
CLUSTER_ROLE_BINDINGS = "clusterrolebindings.rbac.authorization.k8s.io"
ROLES = "roles.rbac.authorization.k8s.io"
ROLE_BINDINGS = "rolebindings.rbac.authorization.k8s.io"
_ADMISSION = "admissionregistration.k8s.io"

# RBAC cannot limit `create` to certain names, so for these resources an admission policy does. Webhook registrations
# and admission policies are not among them, because Kubernetes applies no policy to those.
NAMED_BY_POLICY = (CRDS, API_SERVICES, CLUSTER_ROLES, CLUSTER_ROLE_BINDINGS)


class Closure(Enum):
    """How a route is closed."""

    POLICY = auto()  # the right stays, and an admission policy refuses the writes that lead out
    OWN_NAMES = auto()  # the right stays for the operator's own objects
    REMOVAL = auto()  # the right is taken away
    NOTHING = auto()  # the route cannot be closed, and is only reported


@dataclass(frozen=True)
class Route:
    """One way out of a scope, which any of `verbs` on any of `resources` opens."""

    name: str
    effect: str  # completes the sentence "It can ..."
    closure: Closure
    resources: tuple[str, ...]  # each written plural.group or plural.group/subresource
    verbs: tuple[str, ...] = WRITES


NAMESPACE_LABELS = Route(
    "namespace-labels",
    "label any namespace, and so opt that namespace in or lift its Pod Security level",
    Closure.POLICY,
    ("namespaces", "namespaces/status", "namespaces/finalize"),
    ("create", "update", "patch"),
)
WEBHOOKS = Route(
    "webhooks",
    "write any webhook registration, and so read and change what anyone writes",
    Closure.OWN_NAMES,
    (f"mutatingwebhookconfigurations.{_ADMISSION}", f"validatingwebhookconfigurations.{_ADMISSION}"),
)
ADMISSION_POLICIES = Route(
    "admission-policies",
    "write any admission policy, and so remove those that hold it",
    Closure.OWN_NAMES,
    (
        f"validatingadmissionpolicies.{_ADMISSION}",
        f"validatingadmissionpolicybindings.{_ADMISSION}",
        f"mutatingadmissionpolicies.{_ADMISSION}",
        f"mutatingadmissionpolicybindings.{_ADMISSION}",
    ),
)
BIND = Route("bind", "bind a role whose rights it does not have", Closure.REMOVAL, (CLUSTER_ROLES, ROLES), ("bind",))
ESCALATE = Route("escalate", "write any right into a role", Closure.REMOVAL, (CLUSTER_ROLES, ROLES), ("escalate",))
IMPERSONATE = Route(
    "impersonate",
    "act as another user or ServiceAccount",
    Closure.REMOVAL,
    (
        "users",
        "groups",
        "serviceaccounts",
        "uids.authentication.k8s.io",
        "userextras.authentication.k8s.io",
        "users.user.openshift.io",
        "groups.user.openshift.io",
    ),
    ("impersonate",),
)
OWN_WEBHOOK = Route(
    "own-webhook",
    "widen its own webhook registration or admission policy to what anyone writes",
    Closure.NOTHING,
    WEBHOOKS.resources + ADMISSION_POLICIES.resources,
    ("create", "update", "patch"),
)
ROUTES = (
    NAMESPACE_LABELS,
    WEBHOOKS,
    ADMISSION_POLICIES,
    Route(
        "crds",
        "change any CRD, and so read or delete its objects in every namespace",
        Closure.OWN_NAMES,
        (CRDS, f"{CRDS}/status"),
    ),
    Route(
        "api-services",
        "write any APIService, and so answer for another API group",
        Closure.OWN_NAMES,
        (API_SERVICES, f"{API_SERVICES}/status"),
    ),
    Route(
        "cluster-roles",
        "change others' ClusterRoles and bindings, or hand its rights to an account that no policy holds",
        Closure.OWN_NAMES,
        (
            CLUSTER_ROLES,
            CLUSTER_ROLE_BINDINGS,
            "clusterroles.authorization.openshift.io",
            "clusterrolebindings.authorization.openshift.io",
        ),
    ),
    BIND,
    ESCALATE,
    IMPERSONATE,
    Route(
        "nodes-proxy",
        "call any kubelet, and so run commands in any Pod",
        Closure.REMOVAL,
        ("nodes/proxy",),
        READS + WRITES,
    ),
    Route(
        "volumes",
        "write PersistentVolumes, and so mount a node's disk or another namespace's volume",
        Closure.REMOVAL,
        ("persistentvolumes",),
    ),
    Route(
        "certificates",
        "approve certificate requests, and so get a client certificate in another's name",
        Closure.REMOVAL,
        ("certificatesigningrequests.certificates.k8s.io/approval", "signers.certificates.k8s.io"),
        ("update", "patch", "approve"),
    ),
    Route(
        "openshift",
        "change OpenShift's nodes, logins, groups or SecurityContextConstraints",
        Closure.REMOVAL,
        (
            "securitycontextconstraints.security.openshift.io",
            "machineconfigs.machineconfiguration.openshift.io",
            "groups.user.openshift.io",
            "users.user.openshift.io",
            "identities.user.openshift.io",
            "oauths.config.openshift.io",
            "authentications.config.openshift.io",
            "oauthaccesstokens.oauth.openshift.io",
        ),
    ),
    OWN_WEBHOOK,
)
# A RoleBinding is enough for these routes: a request for a Namespace counts as a request in that namespace.
WITHIN_A_NAMESPACE = (NAMESPACE_LABELS, BIND, ESCALATE, IMPERSONATE)
BY_NAME = {route.name: route for route in ROUTES}
CLOSABLE = tuple(route for route in ROUTES if route.closure is not Closure.NOTHING)


def _ownable_resources() -> Iterator[str]:
    for route in ROUTES:
        if route.closure is Closure.OWN_NAMES:
            for resource in route.resources:
                is_subresource = "/" in resource
                if not is_subresource and not resource.endswith(".openshift.io"):
                    yield resource


# The resources of which an adopted operator may keep writing its own objects.
OWNABLE = tuple(_ownable_resources())


def route_name(text: str) -> str:
    """Checks the name of a route that a user gave. The ValueError for an unknown name says what to write."""
    if text in BY_NAME:
        return text
    guess = closest(text, BY_NAME)
    fix = f"did you mean {quote(guess)}?" if guess else f"the routes are {', '.join(BY_NAME)}"
    raise ValueError(f"{quote(text)} is not a route; {fix}")


def closed_routes(kept: Collection[str]) -> list[Route]:
    """The routes that an adoption closes, given the names of those that it keeps."""
    return [route for route in CLOSABLE if route.name not in kept]


def pair_covers(group: str, pattern: str, resource: str) -> bool:
    """Whether one of a rule's apiGroups and one of its resources cover a resource, as RBAC judges it."""
    name, _, subresource = resource.partition("/")
    plural, wanted_group = resources.split(name)
    if group not in ("*", wanted_group):
        return False
    if subresource:
        return pattern in ("*", f"{plural}/{subresource}", f"*/{subresource}")
    return pattern in ("*", plural)


def verbs_given(rule: Json, resource: str, verbs: Iterable[str]) -> list[str]:
    """Those of `verbs` that a rule gives on a resource, for all of its objects or for some."""
    given = [verb for verb in verbs if verb in rule["verbs"] or "*" in rule["verbs"]]
    for group in rule.get("apiGroups") or ():
        if any(pair_covers(group or "", pattern, resource) for pattern in rule.get("resources") or ()):
            return given
    return []


def reads_all_secrets(rules: Iterable[Json]) -> bool:
    """Whether rules that are bound cluster-wide read every Secret. `patch` counts, as it returns the object."""
    unnamed = (rule for rule in rules if not rule.get("resourceNames"))
    return any(verbs_given(rule, "secrets", (*READS, "patch")) for rule in unnamed)


def is_nsgates(name: str) -> bool:
    """Whether a cluster-scoped object has one of the names that nsgate renders."""
    return name == "nsgate" or name.startswith("nsgate-")


def unheld_verbs(route: Route, resource: str) -> tuple[str, ...]:
    """The verbs that still open a route for an account that nsgate's admission policies restrict."""
    if route.closure is Closure.POLICY:
        return ()
    if route.closure is Closure.OWN_NAMES and resource in NAMED_BY_POLICY:
        return tuple(verb for verb in route.verbs if verb != "create")
    return route.verbs


def routes_in(rules: Collection[Json], held: Collection[Route] = ()) -> list[Route]:
    """The routes that rules open when they are bound cluster-wide. nsgate's policies hold the routes in `held`."""
    opened = []
    for route in ROUTES:
        is_held = route in held
        if any(_opens(rule, route, is_held=is_held) for rule in rules):
            opened.append(route)
    return opened


def unheld_within_a_namespace(rules: Collection[Json], closed: Collection[Route]) -> list[Route]:
    """Those of the `closed` routes that the rules open even through a RoleBinding, and in spite of nsgate's policies.

    The right to bind only named roles opens no route, because a policy checks the role that is bound.
    """
    opened = [route for route in routes_in(rules, closed) if route in closed and route in WITHIN_A_NAMESPACE]
    unnamed_rules = [rule for rule in rules if not rule.get("resourceNames")]
    if BIND in opened and BIND not in routes_in(unnamed_rules):
        opened.remove(BIND)
    return opened


def _opens(rule: Json, route: Route, *, is_held: bool) -> bool:
    """Whether one RBAC rule opens a route. `is_held` says that nsgate's admission policies restrict the account."""
    names = rule.get("resourceNames") or ()
    if route.closure is Closure.OWN_NAMES and names and not any(map(is_nsgates, names)):
        return False  # the rule is limited to the operator's own objects
    if route is OWN_WEBHOOK and not names:
        return False  # such a rule opens the wider route, WEBHOOKS or ADMISSION_POLICIES
    for resource in route.resources:
        verbs = unheld_verbs(route, resource) if is_held else route.verbs
        if verbs_given(rule, resource, verbs):
            return True
    return False


_VERB_OF_METHOD = {"GET": "get", "POST": "create", "PUT": "update", "PATCH": "patch", "DELETE": "delete"}
# The API server asks for these routes' verbs while it handles a write of another resource.
_ASKED_DURING_WRITES = {
    CLUSTER_ROLES: ESCALATE,
    ROLES: ESCALATE,
    CLUSTER_ROLE_BINDINGS: BIND,
    ROLE_BINDINGS: BIND,
}


def routes_needed_by(request: str) -> list[Route]:
    """The routes that a request, written "METHOD /path", may need. If one is closed, that can explain a 403."""
    method, _, path = request.partition(" ")
    verb = _VERB_OF_METHOD.get(method)
    resource = _resource_at(path)
    needed = [route for route in CLOSABLE if resource in route.resources and verb in route.verbs]
    if verb in ("create", "update", "patch") and resource in _ASKED_DURING_WRITES:
        needed.append(_ASKED_DURING_WRITES[resource])
    return needed


def _resource_at(path: str) -> str:
    """The resource that an API path addresses, or "" if it addresses none."""
    match path.partition("?")[0].strip("/").split("/"):
        case ["api", _, *segments] if segments:
            group = ""
        case ["apis", group, _, *segments] if segments:
            pass
        case _:
            return ""
    # The segments are now RESOURCE/NAME/SUBRESOURCE or the start of that, perhaps after namespaces/NAME.
    is_in_namespace = segments[0] == "namespaces" and len(segments) > 2 and segments[2] not in ("status", "finalize")
    if is_in_namespace:
        segments = segments[2:]
    resource = resources.join(segments[0], group)
    return f"{resource}/{segments[2]}" if len(segments) > 2 else resource
