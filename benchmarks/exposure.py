"""Measures how long `nsgate audit` takes in a large cluster, and whether churn changes an on-demand member's grants."""

import json
import os
import resource
import time

from load import write_all
from probes import api_server_pid, cpu_seconds

from informer import Informer
from support import RBAC, Cluster, deployment_spec, eventually, path, scope_config

_WIDGETS = "widgets.example.com"
_IN_USE = 10  # the namespaces that hold each operator's objects
_ALL_VERBS = ["get", "list", "watch", "create", "update", "patch", "delete"]
# Beside the rules on its own kind, an operator has about as many as KubeRay.
_COMMON = {
    "": "configmaps endpoints events namespaces pods pods/status secrets serviceaccounts services",
    "apps": "deployments statefulsets",
    "batch": "jobs",
    "coordination.k8s.io": "leases",
    "networking.k8s.io": "ingresses networkpolicies",
    RBAC: "roles rolebindings",
}


def audit(report):
    namespaces = [f"team-{number}" for number in range(report.count(1000, 10))]
    accounts = report.count(200, 10)
    groups = [f"g{number}.example.com" for number in range(report.count(100, 10))]
    cluster = Cluster(scope_config(), without=["controller", "keeper", "webhook"])
    cluster._controllers = ("clusterrole-aggregation",)
    with cluster:
        _add_tenants(cluster, namespaces)
        _add_kinds(cluster, groups, namespaces)
        for number in range(accounts):
            _add_operator(cluster, namespaces[number], groups[number % len(groups)])

        server = api_server_pid(cluster)
        load = os.getloadavg()[0]
        own_cpu_before = _children_cpu()
        server_cpu_before = cpu_seconds(server)
        started = time.monotonic()
        done = cluster.cli("audit", "-o", "json")
        seconds = time.monotonic() - started
        own_cpu = _children_cpu() - own_cpu_before
        server_cpu = cpu_seconds(server) - server_cpu_before

    found = json.loads(done.stdout)
    exposed = [account for account in found["accounts"] if account["readsAllSecrets"]]
    assert len(exposed) == accounts and not found["unread"], done.stderr
    assert all(len(account["namespacesInUse"]) == _IN_USE for account in exposed)
    work = f"`audit` of {len(namespaces):,} namespaces, {accounts} accounts and {len(groups)} CRDs"
    report.add(work, "s", seconds, "limit", 10, at_most=1)
    report.note(f"`audit` took {own_cpu:.2f} CPU-seconds and the API server {server_cpu:.2f}, at a load of {load:.1f}.")


def churn(report):
    """Counts the changes of RoleBindings while an on-demand member's only object is deleted and created each second."""
    grant = {"clusterRole": "view", "serviceAccount": "default/default"}
    rule = {"holding": [_WIDGETS]}
    config = scope_config(namespaces=rule, watch="namespaced", resources=[_WIDGETS], grants=[grant], controller=False)
    seconds = report.count(120, 30)
    with Cluster(config) as cluster:
        cluster.install_crd("Widget")
        namespace = cluster.api.new_namespace()
        with Informer(cluster.api, f"rolebindings.{RBAC}") as bindings:
            _add_widget(cluster, namespace)
            eventually(lambda: len(cluster.api.items(f"rolebindings.{RBAC}", namespace)) == 2)
            eventually(lambda: len(bindings.log) == 2)
            for _ in range(seconds):
                time.sleep(0.1)
                cluster.api.delete(_WIDGETS, namespace, "one")
                time.sleep(0.9)
                _add_widget(cluster, namespace)
            changes = len(bindings.log) - 2
    work = "Changes of grants while an object comes and goes every second"
    report.add(work, "", changes, "objects", seconds, at_most=0)


def _add_widget(cluster, namespace):
    cluster.api.create(_WIDGETS, namespace, "one", apiVersion="example.com/v1", kind="Widget")


def _children_cpu():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _named(name, **body):
    return {"metadata": {"name": name}, **body}


def _binding(name, role, subject):
    return _named(name, roleRef={"kind": "ClusterRole", "name": role}, subjects=[subject])


def _add_tenants(cluster, namespaces):
    """Creates the namespaces, each with a RoleBinding for its team."""
    write_all(cluster, "POST", ((path("namespaces"), _named(name)) for name in namespaces))
    bindings = {name: _binding("team", "admin", {"kind": "Group", "name": name}) for name in namespaces}
    write_all(cluster, "POST", ((path(f"rolebindings.{RBAC}", name), bindings[name]) for name in namespaces))


def _add_kinds(cluster, groups, namespaces):
    """Creates a CRD in each API group, and an object of that kind in `_IN_USE` namespaces."""
    schema = {"openAPIV3Schema": {"type": "object"}}
    spec = {
        "scope": "Namespaced",
        "names": {"plural": "widgets", "kind": "Widget"},
        "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
    }
    target = path("customresourcedefinitions.apiextensions.k8s.io")
    write_all(
        cluster, "POST", ((target, _named(f"widgets.{group}", spec={"group": group, **spec})) for group in groups)
    )
    writes = []
    for number, group in enumerate(groups):
        eventually(lambda group=group: cluster.api.get(f"widgets.{group}"), 300)
        widget = _named("widget", apiVersion=f"{group}/v1", kind="Widget")
        for index in range(number * _IN_USE, (number + 1) * _IN_USE):
            writes.append((path(f"widgets.{group}", namespaces[index % len(namespaces)]), widget))
    write_all(cluster, "POST", writes)


def _add_operator(cluster, namespace, group):
    """Creates an operator's Deployment and RBAC. Each has its own ClusterRole, so the audit can reuse no result."""
    resources = {**_COMMON, group: "widgets widgets/status widgets/finalizers"}
    rules = [
        {"apiGroups": [api_group], "resources": [name], "verbs": _ALL_VERBS}
        for api_group, names in resources.items()
        for name in names.split()
    ]
    subject = {"kind": "ServiceAccount", "namespace": namespace, "name": "operator"}
    cluster.api.create(f"clusterroles.{RBAC}", None, namespace, rules=rules)
    cluster.api.call("POST", path(f"clusterrolebindings.{RBAC}"), _binding(namespace, namespace, subject))
    cluster.api.create("deployments.apps", namespace, "operator", spec=deployment_spec(serviceAccountName="operator"))
