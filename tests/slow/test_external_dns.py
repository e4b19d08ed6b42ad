"""Runs the real external-dns, adopted with default flags, and checks that no fault makes it delete a DNS record.

With --policy=sync it deletes each record whose object it does not see, so any object that the proxy hides would show.
"""

import re

import pytest

from interop.operators import EXTERNAL_DNS, adopt, external_dns, module_folder, pod_kubeconfig
from nsgate.deploy.sandbox._plane import free_port
from support import RBAC, becomes, eventually, path

CONFIG = '{"version": 1, "scopes": []}'
CONTROLLERS = ("serviceaccount",)
INGRESSES = "ingresses.networking.k8s.io"


def publish(cluster, namespace, name):
    """Creates an Ingress that has an address, and returns its host."""
    host = f"{name}.{namespace}.example.com"
    cluster.api.create(INGRESSES, namespace, name, spec={"rules": [{"host": host}]})
    status = {"loadBalancer": {"ingress": [{"ip": "192.0.2.1"}]}}
    cluster.api.call("PATCH", path(INGRESSES, namespace, name) + "/status", {"status": status})
    return host


@pytest.mark.timeout(1200)  # the first run builds external-dns
def test_no_record_is_lost_through_an_opt_out_a_removed_grant_and_a_restart_of_the_proxy(cluster, tmp_path):
    program = external_dns()
    manifests = cluster.kubectl("kustomize", str(module_folder(EXTERNAL_DNS) / "kustomize"))
    adopt(cluster, tmp_path, manifests, "--scope=dns", "--selector=dns=yes", "--operator-namespace=default")
    leaving, losing, steady = (cluster.api.new_namespace(dns="yes") for _ in range(3))
    direct = cluster.client_for("default/external-dns")
    flags = ["--source=service", "--source=ingress", "--provider=inmemory", "--inmemory-zone=example.com"]
    flags += ["--policy=sync", "--interval=1s", f"--metrics-address=127.0.0.1:{free_port()}"]
    kubeconfig = pod_kubeconfig(cluster, "dns", "default/external-dns", "external-dns")
    with cluster.running("external-dns", program, f"--kubeconfig={kubeconfig}", *flags) as child:

        def records(change):
            child.check()
            return re.findall(rf"{change}: (\S+) \d+ IN A ", child.stderr.read_text())

        def catch_up(name, namespace=steady):
            """Creates an Ingress and waits for its record. By then external-dns has acted on all earlier changes."""
            host = publish(cluster, namespace, name)
            eventually(lambda: host in records("CREATE"), 120)

        for namespace in (leaving, losing, steady):
            catch_up("first", namespace)

        # One namespace opts out, and drains.
        cluster.api.label(leaving, dns=None)
        eventually(lambda: (entry := cluster.status().draining("dns").get(leaving)) and entry.waiting_for)
        catch_up("after-the-opt-out")

        # Another loses its grants while the keeper is down, and the proxy restarts without the right to list there.
        with cluster.stopped("keeper"):
            for grant in cluster.api.items(f"rolebindings.{RBAC}", losing):
                cluster.api.patch(
                    f"rolebindings.{RBAC}", losing, grant["metadata"]["name"], metadata={"finalizers": []}
                )
                cluster.api.delete(f"rolebindings.{RBAC}", losing, grant["metadata"]["name"])
            becomes(lambda: direct.may("list", INGRESSES, losing), False)
            cluster.restart("proxy")
            eventually(lambda: f"cannot be shown {INGRESSES} in {losing}" in cluster.cli("status").stdout, 120)
            assert records("DELETE") == []
        catch_up("after-the-grant")

        # The proxy restarts with all grants in place.
        cluster.restart("proxy")
        catch_up("after-the-restart")
        assert records("DELETE") == []

        # A real deletion does remove the record, even in the draining namespace.
        cluster.api.delete(INGRESSES, leaving, "first")
        becomes(lambda: records("DELETE"), [f"first.{leaving}.example.com"])
