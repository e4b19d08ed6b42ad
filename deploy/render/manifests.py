"""Collects the objects of an install, in an order that one `kubectl apply` can follow.

`render` gives the full install. `render_namespaced` gives an install with nothing cluster-scoped, and `render_remote`
gives the account by which a controller in another cluster reads this cluster.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal

from nsgate.core.base.errors import Problem, quote
from nsgate.core.base.yamlio import Json
from nsgate.core.model import install, needs, published
from nsgate.core.model.config import Config
from nsgate.core.model.configfile import MAX_BYTES, dump_config
from nsgate.core.model.grants import wanted_bindings
from nsgate.core.model.membership import is_member
from nsgate.core.model.scope import Scope
from nsgate.deploy.render import cert_manager, policy_engine, rbac
from nsgate.deploy.render.extras import optional_objects
from nsgate.deploy.render.objects import applied_size, labels_outside_install, manifest
from nsgate.deploy.render.policies import validating_policies
from nsgate.deploy.render.registrations import registrations
from nsgate.deploy.render.roles import READ, bound_role, lease_rules, rules
from nsgate.deploy.render.slots import If, fill, with_users_labels
from nsgate.deploy.render.values import Values
from nsgate.deploy.render.workloads import workload

MAX_SCOPES = 300
_MAX_APPLIED_BYTES = 255 << 10  # for kubectl's last-applied annotation; all annotations together may take 256 KiB


@dataclass(frozen=True)
class Certificates:
    """Says who issues the serving certificate. For an external issuer, `ca_bundle` may hold its CAs in PEM."""

    issuer: Literal["keeper", "cert-manager", "external"] = "keeper"
    ca_bundle: bytes = b""


def processes(config: Config) -> list[str]:
    """Returns the names of the processes that the config needs."""
    names = ["keeper"]
    if needs.needs_webhook(config):
        names.append("webhook")
    if needs.needs_controller(config):
        names.append("controller")
    if needs.needs_proxy(config):
        names.append("proxy")
    if config.decorators:
        names.append("decorator")
    return names + [controller.process for controller in config.controllers]


def render(
    config: Config,
    system_ns: str = install.DEFAULT_NAMESPACE,
    values: Values | None = None,
    *,
    certificates: Certificates | None = None,
    policy_version: str = policy_engine.VERSIONS[-1],
) -> list[Json]:
    """Returns the objects of a full install. `policy_version` is the API version of MutatingAdmissionPolicies."""
    certificates = certificates or Certificates()
    if certificates.issuer == "cert-manager":
        reason = cert_manager.why_it_cannot_issue(config)
        if reason:
            raise Problem(f"{reason}; {cert_manager.WAY_OUT}")
    values = values or Values()
    objects = objects_with_slots(config, system_ns, certificates, policy_version)
    uses_host_network = values.host_network and needs.needs_webhook(config)
    return _filled([*_namespace(system_ns, privileged=uses_host_network), *objects], values)


def objects_with_slots(
    config: Config, system_ns: str, certificates: Certificates, policy_version: str
) -> list[Json | If]:
    """Returns a full install except for its Namespace. A slot is a placeholder for one of the chart's values.

    The policies come before the rights that they limit, and the rights before the config that needs them.
    """
    if len(config.scopes) > MAX_SCOPES:
        raise Problem(f"the config has {len(config.scopes)} scopes, and the limit is {MAX_SCOPES}; merge some")
    ca_bundle = certificates.ca_bundle
    issuing = certificates.issuer == "keeper"
    # The keeper usually reads the CAs from a webhook configuration's caBundle. An install that has no such
    # configuration keeps them beside the config, or in the serving Secret.
    has_no_registration = needs.needs_proxy(config) and not needs.needs_webhook(config)

    objects: list[Json | If] = []
    objects += validating_policies(config, system_ns)
    objects += _accounts_and_rights(config, system_ns, issuing=issuing, reads_ca=has_no_registration and not ca_bundle)
    objects += _published_scopes(config, system_ns)
    objects.append(_config_map(config, system_ns, ca_bundle if has_no_registration else b""))
    objects += _workloads(config, system_ns, issuing=issuing)

    webhooks = registrations(config, system_ns, ca_bundle)
    if certificates.issuer == "cert-manager" and needs.needs_certificates(config):
        objects += cert_manager.issuers_and_certificates(system_ns)
        for registration in webhooks:
            registration["metadata"]["annotations"] = cert_manager.injection_annotations(system_ns)
    objects += optional_objects(processes(config), system_ns)
    objects += webhooks
    objects += policy_engine.tagging_policies(config, system_ns, policy_version)
    return objects


def _accounts_and_rights(config: Config, system_ns: str, *, issuing: bool, reads_ca: bool) -> list[Json]:
    objects = []
    for process in processes(config):
        objects.append(_account(process, system_ns))
        objects += rbac.cluster_rights(process, config, system_ns, issuing)
        objects += rbac.system_rights(process, config, system_ns, issuing, reads_ca=reads_ca)
    objects += rbac.grant_rights(config, system_ns)
    objects += rbac.related_rights(config, system_ns)
    objects += rbac.cluster_secret_rights(config, system_ns)
    objects += rbac.canary_rights(config, system_ns)
    return objects


def _workloads(config: Config, system_ns: str, *, issuing: bool) -> list[Json]:
    own_controllers = {controller.process: controller for controller in config.controllers}
    objects = []
    for process in processes(config):
        flags = ["--external-certificates"] if process == "keeper" and not issuing else []
        objects += workload(process, system_ns, flags, own_controllers.get(process))
    return objects


def too_large(objects: list[Json]) -> list[str]:
    """Returns a warning for each object that does not fit into kubectl's last-applied annotation."""
    return [
        f"{obj['kind']} {obj['metadata']['name']} is too large for plain `kubectl apply`; add --server-side"
        for obj in objects
        if applied_size(obj) > _MAX_APPLIED_BYTES
    ]


def render_namespaced(
    config: Config, system_ns: str = install.DEFAULT_NAMESPACE, values: Values | None = None
) -> list[Json]:
    """Returns an install of the controller alone, for fixed lists of namespaces, with nothing cluster-scoped."""
    account = install.account("controller", system_ns)
    objects = [_account("controller", system_ns), *rbac.system_rights("controller", config, system_ns)]
    for scope in config.scopes:
        _refuse_unless_fixed(scope, system_ns)
        readable = rules([resource.name for resource in scope.resources], READ)
        # `wanted_bindings` lists the user's grants first. The rest are for nsgate's own processes, and are left out.
        grants = wanted_bindings(scope, system_ns)[: len(scope.grants)]
        for member in _fixed_members(scope, system_ns):
            objects += bound_role(install.reader_role(scope.name), member, readable, account)
            # With no keeper to remove it, a finalizer on a grant would stay for ever.
            objects += [replace(grant, outlasts=False).manifest(member) for grant in grants]
    objects.append(_config_map(config, system_ns))
    objects += workload("controller", system_ns, ["--namespaced"])
    return _filled(objects, values or Values())


def _refuse_unless_fixed(scope: Scope, system_ns: str) -> None:
    """Refuses a scope that needs more than a controller with rights in a fixed list of namespaces."""
    patterns = scope.namespaces.patterns
    features = {
        "namespaces.selector": scope.namespaces.selector,
        "namespaces.fromConfigMap": scope.namespaces.from_config_map,
        "namespaces.holding": scope.namespaces.holding,
        "a glob in namespaces.names": patterns and patterns.has_globs,
        "tag": scope.given_tag,
        "drain": scope.drain,
        "engine: policy": scope.engine == "policy",
        "viewers": scope.viewers,
        "controller: false": scope.given_controller is False,
        "a decorator": scope.decorators,
        "a controller of its own": scope.controllers,
        "optIn: restricted": scope.opt_in == "restricted",
        "failurePolicy: Fail": scope.failure_policy == "Fail",
    }
    used = [feature for feature, is_used in features.items() if is_used]
    if used:
        raise Problem(
            f"--namespaced: scope {quote(scope.name)} uses {', '.join(used)}, which needs the full install; "
            "remove that, and list each namespace under namespaces.names"
        )
    if patterns and system_ns in patterns.exact:
        raise Problem(f"--namespaced: nsgate's own namespace {quote(system_ns)} cannot be a member; install in another")


def _fixed_members(scope: Scope, system_ns: str) -> list[str]:
    patterns = scope.namespaces.patterns
    if not patterns:
        return []
    return sorted(name for name in patterns.exact if is_member(scope, name, {}, system_ns))


def render_remote(config: Config, namespace: str) -> list[Json]:
    """Returns the account and the rights for a controller that runs in another cluster."""
    name = install.process_name("remote")
    account = f"{namespace}/{name}"
    leases = [install.remote_lease(install.controller_lease(scope)) for scope in (None, *config.by_name)]
    scopes = needs.controller_scopes(config)
    everywhere = rules(["namespaces"], READ) + rbac.crd_rules(scopes)
    by_namespace = {namespace: lease_rules(leases)}
    for scope in scopes:
        readable = rules([resource.name for resource in scope.resources], READ)
        patterns = scope.namespaces.patterns
        if patterns and not patterns.has_globs:
            for member in filter(patterns.matches, sorted(patterns.exact)):
                by_namespace.setdefault(member, []).extend(readable)
        else:  # that cluster has no keeper to follow labels, so the right must cover every namespace
            everywhere += readable

    objects = [manifest("v1", "ServiceAccount", name, namespace)]
    objects += bound_role(name, None, everywhere, account)
    for role_namespace, allowed in by_namespace.items():
        objects += bound_role(name, role_namespace, allowed, account)
    for obj in objects:
        obj["metadata"]["labels"] = labels_outside_install(name)  # the same cluster may have an install of its own
    return _namespace(namespace, privileged=False) + objects


def _filled(objects: Iterable[Json | If], values: Values) -> list[Json]:
    """Returns the objects with the user's labels, and with the values in place of their slots."""
    labelled = [with_users_labels(obj) for obj in objects]
    return list(fill(labelled, values.data))


def _namespace(system_ns: str, *, privileged: bool) -> list[Json]:
    """Returns nsgate's Namespace, unless that is one of the cluster's own, which nsgate must not restrict or delete."""
    if system_ns == "default" or system_ns.startswith("kube-"):
        return []
    namespace = manifest("v1", "Namespace", system_ns)
    namespace["metadata"]["labels"]["pod-security.kubernetes.io/enforce"] = "privileged" if privileged else "restricted"
    return [namespace]


def _account(process: str, system_ns: str) -> Json:
    return manifest("v1", "ServiceAccount", install.process_name(process), system_ns)


def _published_scopes(config: Config, system_ns: str) -> list[Json]:
    """Returns the ConfigMap with what tenants may know of the scopes, and their right to read it."""
    data = {published.KEY: published.publish(config, system_ns)}
    return [*rbac.tenant_rights(system_ns), manifest("v1", "ConfigMap", install.PUBLISHED_MAP, system_ns, data=data)]


def _config_map(config: Config, system_ns: str, ca_bundle: bytes = b"") -> Json:
    text = dump_config(config)
    if len(text) > MAX_BYTES:
        raise Problem(f"the whole config takes {len(text) >> 10} KiB, and the limit is {MAX_BYTES >> 10}")
    data = {install.CONFIG_KEY: text}
    if ca_bundle:
        data[install.CA_KEY] = ca_bundle.decode()
    return manifest("v1", "ConfigMap", install.CONFIG_MAP, system_ns, data=data)
