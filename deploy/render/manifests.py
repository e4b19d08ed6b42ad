"""From a config to the objects of an install, in an order that one `kubectl apply` can follow."""

from collections.abc import Iterable
from dataclasses import replace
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
from nsgate.deploy.render.extras import extras
from nsgate.deploy.render.objects import applied_size, manifest
from nsgate.deploy.render.policies import policies
from nsgate.deploy.render.registrations import registrations
from nsgate.deploy.render.slots import If, Labelled, fill
from nsgate.deploy.render.values import Values
from nsgate.deploy.render.workloads import workload

Certificates = Literal["keeper", "cert-manager", "external"]
MAX_SCOPES = 300


def processes(config: Config) -> list[str]:
    """The processes that the config needs."""
    optional = {
        "webhook": needs.needs_webhook(config),
        "controller": needs.needs_controller(config),
        "proxy": needs.needs_proxy(config),
        "decorator": bool(config.decorators),
    }
    own = (each.process for each in config.controllers)
    return ["keeper", *(process for process, used in optional.items() if used), *own]


def render(
    config: Config,
    system_ns: str = install.DEFAULT_NAMESPACE,
    values: Values | None = None,
    *,
    certificates: Certificates = "keeper",
    ca_bundle: bytes = b"",
    policy_version: str = policy_engine.VERSIONS[-1],
) -> list[Json]:
    if certificates == "cert-manager" and (reason := cert_manager.why_it_cannot_issue(config)):
        raise Problem(f"{reason}; {cert_manager.WAY_OUT}")
    objects = outline(config, system_ns, certificates, ca_bundle, policy_version)
    on_host = bool(values and values.host_network) and needs.needs_webhook(config)
    return _filled([*_namespace(system_ns, privileged=on_host), *objects], values)


def labelled(obj: Json | If) -> Json | If:
    if isinstance(obj, If):
        return replace(obj, then=labelled(obj.then))
    return {**obj, "metadata": {**obj["metadata"], "labels": Labelled(obj["metadata"]["labels"])}}


def _filled(objects: Iterable[Json | If], values: Values | None) -> list[Json]:
    return list(fill(list(map(labelled, objects)), (values or Values()).data))


def outline(
    config: Config, system_ns: str, certificates: Certificates, ca_bundle: bytes, policy_version: str
) -> list[Json | If]:
    """With its slots open. Limits come before the rights that they limit, and rights before the config."""
    if len(config.scopes) > MAX_SCOPES:
        raise Problem(f"the config has {len(config.scopes)} scopes, and the limit is {MAX_SCOPES}; merge some")
    objects, issuing = policies(config, system_ns), certificates == "keeper"
    # With no registration to carry the CAs, the keeper finds them beside the config, or in the serving Secret.
    unregistered = needs.needs_proxy(config) and not needs.needs_webhook(config)
    reads_ca = unregistered and not ca_bundle
    for process in processes(config):
        objects.append(_account(process, system_ns))
        objects += rbac.cluster_rights(process, config, system_ns, issuing)
        objects += rbac.system_rights(process, config, system_ns, issuing, reads_ca=reads_ca)
    objects += [
        *rbac.grant_rights(config, system_ns),
        *rbac.related_rights(config, system_ns),
        *rbac.cluster_secret_rights(config, system_ns),
        *rbac.canary_rights(config, system_ns),
        *_published_scopes(config, system_ns),
        _config_map(config, system_ns, ca_bundle if unregistered else b""),
    ]
    own = {each.process: each for each in config.controllers}
    for process in processes(config):
        flags = ["--external-certificates"] if process == "keeper" and not issuing else []
        objects += workload(process, system_ns, flags, own.get(process))
    hooks = registrations(config, system_ns, ca_bundle)
    if certificates == "cert-manager" and needs.needs_certificates(config):
        objects += cert_manager.issuers_and_certificates(system_ns)
        for each in hooks:
            each["metadata"]["annotations"] = {"cert-manager.io/inject-ca-from": f"{system_ns}/{cert_manager.CA}"}
    tagging = policy_engine.tagging_policies(config, system_ns, policy_version)
    return [*objects, *extras(processes(config), system_ns), *hooks, *tagging]


def too_large(objects: list[Json]) -> list[str]:
    return [
        f"{each['kind']} {each['metadata']['name']} is too large for plain `kubectl apply`; add --server-side"
        for each in objects
        if applied_size(each) > 255 << 10
    ]


def render_namespaced(
    config: Config, system_ns: str = install.DEFAULT_NAMESPACE, values: Values | None = None
) -> list[Json]:
    """The controller alone, for fixed lists of namespaces, with nothing cluster-scoped."""
    objects = [_account("controller", system_ns), *rbac.system_rights("controller", config, system_ns)]
    for scope in config.scopes:
        allowed = rbac.rules((resource.name for resource in scope.resources), rbac.READ)
        for name in _fixed_members(scope, system_ns):
            objects += rbac.role(
                install.reader_role(scope.name), name, allowed, install.account("controller", system_ns)
            )
            # With no keeper to remove it, a finalizer would stay for ever.
            grants = wanted_bindings(scope, system_ns)[: len(scope.grants)]
            objects += [replace(grant, outlasts=False).manifest(name) for grant in grants]
    return _filled(
        [*objects, _config_map(config, system_ns), *workload("controller", system_ns, ["--namespaced"])], values
    )


def render_remote(config: Config, namespace: str) -> list[Json]:
    """An account for a controller elsewhere. Its labels keep it apart from an install in the same cluster."""
    name = install.process_name("remote")
    account = f"{namespace}/{name}"
    leases = (install.remote_lease(install.controller_lease(scope)) for scope in (None, *config.by_name))
    local = {namespace: rbac.holding(leases)}
    everywhere = rbac.rules(["namespaces"], rbac.READ) + rbac.definitions(config)
    for scope in needs.controller_scopes(config):
        allowed, patterns = rbac.rules((each.name for each in scope.resources), rbac.READ), scope.namespaces.patterns
        if patterns and not patterns.has_globs:
            for each in filter(patterns.matches, sorted(patterns.exact)):
                local.setdefault(each, []).extend(allowed)
        else:  # with no keeper there to follow labels, the right must cover every namespace
            everywhere += allowed
    objects = [manifest("v1", "ServiceAccount", name, namespace), *rbac.role(name, None, everywhere, account)]
    objects += [obj for each, allowed in local.items() for obj in rbac.role(name, each, allowed, account)]
    for obj in objects:
        obj["metadata"]["labels"] = dict.fromkeys(install.LABELS, name)
    return _namespace(namespace, privileged=False) + objects


def _fixed_members(scope: Scope, system_ns: str) -> list[str]:
    patterns = scope.namespaces.patterns
    needs_cluster = {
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
    if used := [key for key, value in needs_cluster.items() if value]:
        raise Problem(
            f"--namespaced: scope {quote(scope.name)} uses {', '.join(used)}, which needs the full install; "
            "remove that, and list each namespace under namespaces.names"
        )
    if patterns and system_ns in patterns.exact:
        raise Problem(f"--namespaced: nsgate's own namespace {quote(system_ns)} cannot be a member; install in another")
    return sorted(name for name in (patterns.exact if patterns else ()) if is_member(scope, name, {}, system_ns))


def _namespace(system_ns: str, *, privileged: bool) -> list[Json]:
    if system_ns == "default" or system_ns.startswith("kube-"):
        return []  # the cluster's own: not ours to restrict, or to delete
    namespace = manifest("v1", "Namespace", system_ns)
    namespace["metadata"]["labels"]["pod-security.kubernetes.io/enforce"] = "privileged" if privileged else "restricted"
    return [namespace]


def _account(process: str, system_ns: str) -> Json:
    return manifest("v1", "ServiceAccount", install.process_name(process), system_ns)


def _published_scopes(config: Config, system_ns: str) -> list[Json]:
    """What tenants may know of the scopes, and their right to read it."""
    data = {published.KEY: published.publish(config, system_ns)}
    return [*rbac.tenant_rights(system_ns), manifest("v1", "ConfigMap", install.PUBLISHED_MAP, system_ns, data=data)]


def _config_map(config: Config, system_ns: str, ca_bundle: bytes = b"") -> Json:
    if len(text := dump_config(config)) > MAX_BYTES:
        raise Problem(f"the whole config takes {len(text) >> 10} KiB, and the limit is {MAX_BYTES >> 10}")
    data = {install.CONFIG_KEY: text}
    if ca_bundle:
        data[install.CA_KEY] = ca_bundle.decode()
    return manifest("v1", "ConfigMap", install.CONFIG_MAP, system_ns, data=data)
