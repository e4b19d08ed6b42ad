"""Decides the rights of each of nsgate's processes. A process gets no right that the config does not need.

Each process has a Role in nsgate's namespace and a ClusterRole. Its rights in a scope's namespaces (members) come from
RoleBindings (grants), which the keeper process creates there. `nsgate status` compares a cluster with these same
functions. docs/reference/security.md has a summary.
"""

from collections import defaultdict

from nsgate.core.base.yamlio import Json
from nsgate.core.kube import resources
from nsgate.core.kube.kinds import CLUSTER_ROLES, CRDS, LEASES, REGISTRATIONS, ROLE_BINDINGS
from nsgate.core.model import install, needs
from nsgate.core.model.config import Config
from nsgate.core.model.controllers import OwnController
from nsgate.core.model.decorators import Decorator
from nsgate.core.model.grants import RBAC, readers, wanted_bindings
from nsgate.core.model.scope import Scope
from nsgate.deploy.render.roles import READ, binding, bound_role, lease_rules, role, rules

RELATED_ROLE = "nsgate-decorator-related"
CLUSTERS_ROLE = "nsgate-controller-clusters"
CANARIES_ROLE = "nsgate-proxy-canaries"
GRANTS_ROLE = "nsgate-keeper-grants"
_READ_AND_APPLY = (*READ, "create", "patch")
_ROLES = f"roles.{RBAC}"


def system_rights(
    process: str, config: Config, system_ns: str, issuing: bool = True, *, reads_ca: bool = False
) -> list[Json]:
    """Returns a process's Role in nsgate's own namespace, and its binding.

    `issuing` says that the keeper issues the certificates, and `reads_ca` that it reads the CAs in the serving Secret.
    RBAC can limit `create` to a name here, because nsgate creates these objects by PUT or by server-side apply.
    """
    name = install.process_name(process)
    allowed = rules(["configmaps"], READ, [install.CONFIG_MAP, install.STATUS_MAP, *config.lists])
    if process == "controller":
        allowed += lease_rules(config.leases(process))
        if config.clusters.enabled:
            allowed += rules(["secrets"], ("list", "watch"))
    elif process == "decorator" or process.startswith("operator-"):  # "operator-NAME" runs the user's handlers
        allowed += lease_rules([name])
    elif process == "keeper":
        allowed += lease_rules([name])
        allowed += rules(["configmaps"], ("create", "patch"), [install.STATUS_MAP])
        if issuing and needs.needs_certificates(config):
            allowed += rules(["secrets"], _READ_AND_APPLY, install.CERTIFICATE_SECRETS)
        elif reads_ca:
            allowed += rules(["secrets"], READ, [install.TLS_SECRET])
    else:  # the webhook and the proxy, which serve TLS
        allowed += rules(["secrets"], READ, [install.TLS_SECRET])
        if process == "proxy":
            allowed += rules(["configmaps"], _READ_AND_APPLY, [install.FENCE_MAP])

    shard_maps = config.shard_maps(process)
    if shard_maps:
        allowed += rules(["configmaps"], _READ_AND_APPLY, shard_maps)
        allowed += rules(["events"], ["create"])
    if config.sharding(process).canaries:
        allowed += rules(["pods"], ("list", "watch"))
    return bound_role(name, system_ns, allowed, install.account(process, system_ns))


def cluster_rights(process: str, config: Config, system_ns: str, issuing: bool = True) -> list[Json]:
    """Returns a process's ClusterRole and its binding. `issuing` says that the keeper issues the certificates."""
    own_controllers = {controller.process: controller for controller in config.controllers}
    allowed = rules(["namespaces"], READ)
    if process == "controller":
        allowed += _controller_cluster_rules(config)
    elif process == "decorator":
        allowed += _decorator_cluster_rules(config)
    elif process in own_controllers:
        scope = config.by_name[own_controllers[process].scope]
        allowed += rules(scope.tagged, READ)
        allowed += crd_rules([scope])
    elif process == "proxy":
        allowed += _proxy_cluster_rules(config)
    elif process == "keeper":
        allowed += _keeper_cluster_rules(config)
        allowed += _keeper_registration_rules(config, issuing)
    return bound_role(install.process_name(process), None, allowed, install.account(process, system_ns))


def crd_rules(scopes: list[Scope]) -> list[Json]:
    """Returns the right to get the CRDs of some scopes, by which a controller tells a deleted CRD from an outage."""
    names: set[str] = set()
    for scope in scopes:
        names.update(resource.name for resource in scope.resources)
    return rules([CRDS.resource], ["get"], names - resources.BUILT_IN)


def _controller_cluster_rules(config: Config) -> list[Json]:
    scopes = needs.controller_scopes(config)
    tagged: list[str] = []
    for scope in scopes:
        tagged += scope.tagged
    return rules(tagged, READ) + crd_rules(scopes)


def _decorator_cluster_rules(config: Config) -> list[Json]:
    allowed = []
    parents = []
    for decorator in config.decorators:
        parents += _parents_of(decorator)
        if decorator.has_cluster_parents:
            allowed += _decorator_parent_rules(decorator)
    if "namespaces" in parents:
        # For an owner reference to a Namespace, OpenShift requires this right cluster-wide.
        allowed += _owner_rules(["namespaces"])
    return allowed


def _proxy_cluster_rules(config: Config) -> list[Json]:
    tagged: list[str] = []
    granted_roles = []
    for scope in config.scopes:
        if scope.viewers:
            tagged += scope.tagged
            granted_roles += [grant.cluster_role for grant in scope.grants]
    allowed = rules(tagged, ("list", "watch"))
    allowed += rules([CLUSTER_ROLES.resource], ["get"], granted_roles)
    allowed += rules(["tokenreviews.authentication.k8s.io"], ["create"])
    if config.shard_maps("proxy"):
        # An operator may keep its Lease in any namespace. A policy limits this right to the Leases of shards.
        allowed += rules([LEASES.resource], ["delete"])
    return allowed


def _keeper_cluster_rules(config: Config) -> list[Json]:
    allowed = rules(config.tagging, (*READ, "patch"))
    allowed += rules(config.holding_kinds, ("list", "watch"))
    # A drain gets the CRD of a kind that is not served, to tell a deleted CRD, which has no objects, from an outage.
    awaited = list(config.holding_kinds)
    for scope in config.scopes:
        awaited += scope.drain_objects
    allowed += rules([CRDS.resource], ["get"], filter(resources.is_custom, awaited))
    allowed += rules(["events"], ["create"])
    if any(scope.adopted for scope in config.scopes):
        # By these reviews, the keeper sees whether an adopted operator has regained its rights.
        allowed += rules(["subjectaccessreviews.authorization.k8s.io"], ["create"])
    if config.viewer_namespaces:
        # The viewers' namespaces need not exist yet, so no Role can be made in them.
        allowed += rules(["configmaps"], _READ_AND_APPLY, [install.CA_MAP])
    return allowed


def _keeper_registration_rules(config: Config, issuing: bool) -> list[Json]:
    """Returns the keeper's rights on webhook registrations. It has none in an install that has no webhook."""
    if not needs.needs_webhook(config):
        return []
    registrations = [kind.resource for kind in REGISTRATIONS]
    restricts_opt_in = any(scope.opt_in == "restricted" for scope in config.scopes)
    allowed = []
    if issuing or config.viewer_namespaces or restricts_opt_in:
        allowed += rules(registrations, READ)
    if issuing:
        allowed += rules(registrations, ["patch"], install.REGISTRATION_PARTS)
    return allowed


def grant_rights(config: Config, system_ns: str) -> list[Json]:
    """Returns the ClusterRoles that the keeper binds in the members, and the keeper's right to bind them.

    The keeper may always delete RoleBindings. Otherwise GitOps would prune that right along with the last scope that
    has a grant, and the scope's grants would stay.
    """
    objects = []
    granted_roles = []
    for scope in config.scopes:
        objects += _roles_for_members(scope)
        granted_roles += [grant.role for grant in wanted_bindings(scope, system_ns)]
    writes = ("create", "patch", "delete") if granted_roles else ("patch", "delete")
    allowed = rules([ROLE_BINDINGS.resource], (*READ, *writes))
    allowed += rules([CLUSTER_ROLES.resource], ["bind"], granted_roles)
    return objects + bound_role(GRANTS_ROLE, None, allowed, install.account("keeper", system_ns))


def _roles_for_members(scope: Scope) -> list[Json]:
    """Returns the ClusterRoles that nsgate's own processes get in each member of a scope."""
    roles = []
    if readers(scope):
        # The role is bound even if it has no rule. A later config may add rules that a drain needs, and the keeper
        # cannot create a binding in a namespace that has opted out.
        readable = rules(needs.kinds_of_reader_role(scope), READ)
        roles.append(role(install.reader_role(scope.name), None, readable))
    if scope.decorators:
        roles.append(role(install.decorator_role(scope.name), None, _decorator_member_rules(scope)))
    for controller in scope.controllers:
        roles.append(role(controller.role, None, _own_controller_member_rules(scope, controller)))
    return roles


def _decorator_member_rules(scope: Scope) -> list[Json]:
    """Returns the decorator's rules for a member. There, a right to "namespaces" covers that one Namespace."""
    allowed = rules(["events"], ["create"])
    for decorator in scope.decorators:
        children = [rule.name for rule in decorator.controller.children]
        allowed += rules(children, (*READ, "create", "patch", "delete"))
        related = [resource for resource, fixed_namespace in decorator.related_resources if not fixed_namespace]
        allowed += rules(related, READ)
        if not decorator.has_cluster_parents:
            allowed += _decorator_parent_rules(decorator)
        bindable = None if "*" in decorator.bind else decorator.bind
        allowed += rules([CLUSTER_ROLES.resource, _ROLES], ["bind"], bindable)
        if decorator.escalate:
            allowed += rules([_ROLES], ["escalate"])
    return allowed


def _own_controller_member_rules(scope: Scope, controller: OwnController) -> list[Json]:
    allowed = rules(scope.namespaced, READ)
    allowed += rules(["events"], ("create", "patch"))
    for write in controller.writes:
        only_creates = write.verbs == ("create",)
        allowed += rules([write.name], write.verbs if only_creates else ("get", *write.verbs))
    patched = [write.name for write in controller.writes if "patch" in write.verbs]
    allowed += rules(patched, ["patch"], subresource="status")
    allowed += _owner_rules([resource.name for resource in scope.resources])
    return allowed


def _decorator_parent_rules(decorator: Decorator) -> list[Json]:
    parents = _parents_of(decorator)
    allowed = rules(parents, READ) + _owner_rules(parents)
    if decorator.writable or decorator.finalizer:
        allowed += rules(parents, ["patch"])
    if "status" in decorator.writable:
        allowed += rules(parents, ["patch"], subresource="status")
    return allowed


def _parents_of(decorator: Decorator) -> list[str]:
    return [rule.name for rule in decorator.controller.parents]


def _owner_rules(owners: list[str]) -> list[Json]:
    """Returns the right that some clusters require for setting blockOwnerDeletion in a reference to these kinds."""
    return rules(owners, ["update"], subresource="finalizers")


def related_rights(config: Config, system_ns: str) -> list[Json]:
    """Returns the decorator's Roles in fixed namespaces.

    They cover related resources, the credentials of hooks, and Events about cluster-scoped parents.
    """
    by_namespace: defaultdict[str, list[Json]] = defaultdict(list)
    for decorator in config.decorators:
        for resource, fixed_namespace in decorator.related_resources:
            if fixed_namespace:
                by_namespace[fixed_namespace] += rules([resource], READ)
        for endpoint in decorator.controller.spec.endpoint_configs:
            for resource, reference in endpoint.references():
                by_namespace[reference.namespace] += rules([resource], ["get"], [reference.name])
        if decorator.has_cluster_parents:
            by_namespace["default"] += rules(["events"], ["create"])
    return _role_in_each(RELATED_ROLE, by_namespace, install.account("decorator", system_ns))


def cluster_secret_rights(config: Config, system_ns: str) -> list[Json]:
    """Returns the controller's Roles for the Secrets of other clusters, where those are outside nsgate's namespace."""
    if not needs.needs_controller(config) or not config.clusters.enabled:
        return []
    namespaces = {namespace for _, namespace in config.clusters.secret_namespaces(system_ns)} - {system_ns}
    by_namespace = {namespace: rules(["secrets"], ("list", "watch")) for namespace in namespaces}
    return _role_in_each(CLUSTERS_ROLE, by_namespace, install.account("controller", system_ns))


def canary_rights(config: Config, system_ns: str) -> list[Json]:
    """Returns the Roles by which the proxy reads the labels of a viewer's Pods, to tell which Pods are canaries."""
    by_namespace = {}
    for scope in config.scopes:
        for viewer in scope.sharded.values():
            if viewer.canaries:
                namespace = viewer.service_account.partition("/")[0]
                by_namespace[namespace] = rules(["pods"], ("list", "watch"))
    return _role_in_each(CANARIES_ROLE, by_namespace, install.account("proxy", system_ns))


def _role_in_each(name: str, rules_by_namespace: dict[str, list[Json]], account: str) -> list[Json]:
    objects = []
    for namespace in sorted(rules_by_namespace):
        objects += bound_role(name, namespace, rules_by_namespace[namespace], account)
    return objects


def tenant_rights(system_ns: str) -> list[Json]:
    """Returns the Role that lets every signed-in user read the published scopes, for `nsgate explain`."""
    name = install.PUBLISHED_MAP
    everyone = {"apiGroup": RBAC, "kind": "Group", "name": "system:authenticated"}
    allowed = rules(["configmaps"], ["get"], [name])
    return [role(name, system_ns, allowed), binding(name, system_ns, everyone)]
