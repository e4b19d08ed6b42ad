"""The rights of each process. docs/security.md says what they amount to."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from nsgate.core.base.yamlio import Json
from nsgate.core.kube import resources
from nsgate.core.kube.kinds import CLUSTER_ROLES, CRDS, LEASES, REGISTRATIONS, ROLE_BINDINGS
from nsgate.core.model import install, needs
from nsgate.core.model.config import Config
from nsgate.core.model.controllers import OwnController
from nsgate.core.model.decorators import Decorator
from nsgate.core.model.grants import RBAC, readers, subject, wanted_bindings
from nsgate.core.model.scope import Scope
from nsgate.deploy.render.objects import by_group, manifest

READ = ("get", "list", "watch")
RELATED_ROLE = "nsgate-decorator-related"
CLUSTERS_ROLE = "nsgate-controller-clusters"
CANARIES_ROLE = "nsgate-proxy-canaries"
GRANTS_ROLE = "nsgate-keeper-grants"


def rules(
    kinds: Iterable[str], verbs: Sequence[str], names: Iterable[str] | None = None, subresource: str = ""
) -> list[Json]:
    only = {} if names is None else {"resourceNames": sorted(set(names))}
    if only and not only["resourceNames"]:
        return []  # to RBAC, no names would mean all
    suffix = f"/{subresource}" if subresource else ""
    return [
        {**rule, "resources": [each + suffix for each in rule["resources"]], **only, "verbs": list(verbs)}
        for rule in by_group(kinds)
    ]


def holding(leases: Iterable[str]) -> list[Json]:
    return rules([LEASES.resource], ("get", "create", "update"), leases)


def role(name: str, namespace: str | None, allowed: list[Json], account: str | None) -> list[Json]:
    """A Role, or without a namespace a ClusterRole, and its binding to `account`."""
    kind = "Role" if namespace else "ClusterRole"
    objects = [manifest(f"{RBAC}/v1", kind, name, namespace, rules=allowed)]
    if account:
        reference = {"apiGroup": RBAC, "kind": kind, "name": name}
        objects.append(
            manifest(f"{RBAC}/v1", f"{kind}Binding", name, namespace, roleRef=reference, subjects=[subject(account)])
        )
    return objects


def system_rights(
    process: str, config: Config, system_ns: str, issuing: bool = True, *, reads_ca: bool = False
) -> list[Json]:
    """`issuing` says that the keeper issues the certificates, and `reads_ca` that it finds the CAs in their Secret."""
    allowed = rules(["configmaps"], READ, [install.CONFIG_MAP, install.STATUS_MAP, *config.lists])
    # `create` can be held to a name because these objects are made by PUT or by server-side apply.
    if process == "controller":
        allowed += holding(config.leases(process))
        if config.clusters.enabled:
            allowed += rules(["secrets"], ("list", "watch"))
    elif process == "decorator" or process.startswith("operator-"):
        allowed += holding([install.process_name(process)])
    elif process == "keeper":
        allowed += holding([install.process_name(process)])
        allowed += rules(["configmaps"], ("create", "patch"), [install.STATUS_MAP])
        if issuing and needs.needs_certificates(config):
            allowed += rules(["secrets"], (*READ, "create", "patch"), install.CERTIFICATE_SECRETS)
        elif reads_ca:
            allowed += rules(["secrets"], READ, [install.TLS_SECRET])
    else:
        allowed += rules(["secrets"], READ, [install.TLS_SECRET])
        if process == "proxy":
            allowed += rules(["configmaps"], (*READ, "create", "patch"), [install.FENCE_MAP])
    if maps := config.shard_maps(process):
        allowed += rules(["configmaps"], (*READ, "create", "patch"), maps) + rules(["events"], ["create"])
    if config.sharding(process).canaries:
        allowed += rules(["pods"], ("list", "watch"))
    return role(install.process_name(process), system_ns, allowed, install.account(process, system_ns))


def cluster_rights(process: str, config: Config, system_ns: str, issuing: bool = True) -> list[Json]:
    allowed = rules(["namespaces"], READ)
    if process == "controller":
        allowed += rules((kind for scope in needs.controller_scopes(config) for kind in scope.tagged), READ)
        allowed += definitions(config)
    elif process == "decorator":
        allowed += [rule for each in config.decorators if each.has_cluster_parents for rule in _on_parents(each)]
        # For an owner reference to a Namespace, OpenShift asks for this outside any namespace.
        owners = {rule.name for each in config.decorators for rule in each.controller.parents} & {"namespaces"}
        allowed += rules(owners, ["update"], subresource="finalizers")
    elif own := next((each for each in config.controllers if each.process == process), None):
        scope = config.by_name[own.scope]
        allowed += rules(scope.tagged, READ)
        allowed += rules([CRDS.resource], ["get"], {each.name for each in scope.resources} - resources.BUILT_IN)
    elif process == "proxy":
        viewed = [scope for scope in config.scopes if scope.viewers]
        allowed += rules((resource for scope in viewed for resource in scope.tagged), ("list", "watch"))
        allowed += rules([CLUSTER_ROLES.resource], ["get"], (each.cluster_role for s in viewed for each in s.grants))
        allowed += rules(["tokenreviews.authentication.k8s.io"], ["create"])
        if config.shard_maps(process):  # wherever an operator keeps its Lease; a policy narrows this
            allowed += rules([LEASES.resource], ["delete"])
    elif process == "keeper":
        allowed += rules(config.tagging, (*READ, "patch"))
        allowed += rules(config.holding_kinds, ("list", "watch"))
        # A drain must tell a CRD that is gone, whose kind has no objects, from one that is not served for now.
        awaited = (resource for scope in config.scopes for resource in scope.drain_objects)
        allowed += rules([CRDS.resource], ["get"], filter(resources.is_custom, (*awaited, *config.holding_kinds)))
        allowed += rules(["events"], ["create"])
        if any(scope.adopted for scope in config.scopes):  # to see whether an operator has regained its rights
            allowed += rules(["subjectaccessreviews.authorization.k8s.io"], ["create"])
        if config.viewer_namespaces:  # which need not exist yet, so no Role can be made in them
            allowed += rules(["configmaps"], (*READ, "create", "patch"), [install.CA_MAP])
        allowed += _on_registrations(config, issuing)
    return role(install.process_name(process), None, allowed, install.account(process, system_ns))


def _on_registrations(config: Config, issuing: bool) -> list[Json]:
    """The keeper's rights on webhook registrations. It has none in an install that has no webhook."""
    if not needs.needs_webhook(config):
        return []
    registrations = [kind.resource for kind in REGISTRATIONS]
    allowed = []
    if issuing or config.viewer_namespaces or any(scope.opt_in == "restricted" for scope in config.scopes):
        allowed += rules(registrations, READ)
    if issuing:
        allowed += rules(registrations, ["patch"], install.REGISTRATION_PARTS)
    return allowed


def definitions(config: Config) -> list[Json]:
    """Lets a controller tell a deleted CRD from an API that is away."""
    named = {resource.name for scope in needs.controller_scopes(config) for resource in scope.resources}
    return rules([CRDS.resource], ["get"], named - resources.BUILT_IN)


def grant_rights(config: Config, system_ns: str) -> list[Json]:
    """The roles that the keeper binds in member namespaces, and its right to.

    The right to take a grant back is always there, or GitOps would prune it along with the last scope that has one.
    """
    objects = []
    for scope in config.scopes:
        # The role may have no rule. It is bound all the same, as a drain that later needs it could not get it bound.
        if readers(scope):
            objects += role(install.reader_role(scope.name), None, rules(needs.kinds_of_reader_role(scope), READ), None)
        if scope.decorators:
            objects += role(install.decorator_role(scope.name), None, _decorating(scope), None)
        for controller in scope.controllers:
            objects += role(controller.role, None, _operating(scope, controller), None)
    bound = [binding.role for scope in config.scopes for binding in wanted_bindings(scope, system_ns)]
    allowed = rules([ROLE_BINDINGS.resource], (*READ, *(["create"] if bound else []), "patch", "delete"))
    allowed += rules([CLUSTER_ROLES.resource], ["bind"], bound)
    return objects + role(GRANTS_ROLE, None, allowed, install.account("keeper", system_ns))


def _decorating(scope: Scope) -> list[Json]:
    """Bound in member namespaces only. There, a right to "namespaces" covers that one Namespace."""
    allowed, roles = rules(["events"], ["create"]), [CLUSTER_ROLES.resource, f"roles.{RBAC}"]
    for decorator in scope.decorators:
        allowed += rules([rule.name for rule in decorator.controller.children], (*READ, "create", "patch", "delete"))
        allowed += rules((name for name, where in decorator.related_resources if not where), READ)
        allowed += [] if decorator.has_cluster_parents else _on_parents(decorator)
        allowed += rules(roles, ["bind"], None if "*" in decorator.bind else decorator.bind)
        allowed += rules(roles[1:], ["escalate"]) if decorator.escalate else []
    return allowed


def _operating(scope: Scope, controller: OwnController) -> list[Json]:
    allowed = rules(scope.namespaced, READ) + rules(["events"], ("create", "patch"))
    for write in controller.writes:
        allowed += rules([write.name], write.verbs if write.verbs == ("create",) else ("get", *write.verbs))
    patched = [each.name for each in controller.writes if "patch" in each.verbs]
    # Some clusters ask for the second of whoever sets blockOwnerDeletion.
    owners = (each.name for each in scope.resources)
    return (
        allowed + rules(patched, ["patch"], subresource="status") + rules(owners, ["update"], subresource="finalizers")
    )


def _on_parents(decorator: Decorator) -> list[Json]:
    parents = [rule.name for rule in decorator.controller.parents]
    # Some clusters ask for the second of whoever sets blockOwnerDeletion.
    allowed = rules(parents, READ) + rules(parents, ["update"], subresource="finalizers")
    if decorator.writable or decorator.finalizer:
        allowed += rules(parents, ["patch"])
    if "status" in decorator.writable:
        allowed += rules(parents, ["patch"], subresource="status")
    return allowed


def related_rights(config: Config, system_ns: str) -> list[Json]:
    """For related resources in a fixed namespace, hooks' credentials, and Events about cluster-scoped parents."""
    wanted: defaultdict[str, list[Json]] = defaultdict(list)
    for decorator in config.decorators:
        for name, where in decorator.related_resources:
            if where:
                wanted[where] += rules([name], READ)
        for endpoint in decorator.controller.spec.endpoint_configs:
            for resource, reference in endpoint.references():
                wanted[reference.namespace] += rules([resource], ["get"], [reference.name])
        if decorator.has_cluster_parents:
            wanted["default"] += rules(["events"], ["create"])
    account = install.account("decorator", system_ns)
    return [obj for where in sorted(wanted) for obj in role(RELATED_ROLE, where, wanted[where], account)]


def cluster_secret_rights(config: Config, system_ns: str) -> list[Json]:
    """For clusters' Secrets in other namespaces than nsgate's."""
    if not needs.needs_controller(config):
        return []
    places = {where for _, where in config.clusters.secret_namespaces(system_ns) if config.clusters.enabled} - {
        system_ns
    }
    allowed, account = rules(["secrets"], ("list", "watch")), install.account("controller", system_ns)
    return [obj for where in sorted(places) for obj in role(CLUSTERS_ROLE, where, allowed, account)]


def canary_rights(config: Config, system_ns: str) -> list[Json]:
    """For the labels of a viewer's Pods."""
    viewers = (each for scope in config.scopes for each in scope.sharded.values() if each.canaries)
    allowed, account = rules(["pods"], ("list", "watch")), install.account("proxy", system_ns)
    places = sorted({each.service_account.partition("/")[0] for each in viewers})
    return [obj for where in places for obj in role(CANARIES_ROLE, where, allowed, account)]


def tenant_rights(system_ns: str) -> list[Json]:
    """Lets every signed-in user read the published scopes, for `nsgate explain`."""
    name = install.PUBLISHED_MAP
    everyone = {"apiGroup": RBAC, "kind": "Group", "name": "system:authenticated"}
    reference = {"apiGroup": RBAC, "kind": "Role", "name": name}
    binding = manifest(f"{RBAC}/v1", "RoleBinding", name, system_ns, roleRef=reference, subjects=[everyone])
    return [*role(name, system_ns, rules(["configmaps"], ["get"], [name]), None), binding]
