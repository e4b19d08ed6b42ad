"""external-dns, adopted with default flags. With --policy=sync it deletes each record whose object it does not see."""

import re

from interop.operators import EXTERNAL_DNS, adopt, external_dns, module_folder, pod_kubeconfig
from nsgate.deploy.sandbox._plane import free_port
from support import RBAC, becomes, eventually, path

CONFIG = '{"version": 1, "scopes": []}'
CONTROLLERS = ("serviceaccount",)
INGRESSES = "ingresses.networking.k8s.io"


def publish(cluster, namespace, name):
    """Returns the host."""
    host = f"{name}.{namespace}.example.com"
    cluster.api.create(INGRESSES, namespace, name, spec={"rules": [{"host": host}]})
    status = {"loadBalancer": {"ingress": [{"ip": "192.0.2.1"}]}}
    cluster.api.call("PATCH", path(INGRESSES, namespace, name) + "/status", {"status": status})
    return host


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
            """Once it has published a new record, it has also acted on all that it saw before."""
            host = publish(cluster, namespace, name)
            eventually(lambda: host in records("CREATE"), 120)

        for namespace in (leaving, losing, steady):
            catch_up("first", namespace)
        cluster.api.label(leaving, dns=None)
        eventually(lambda: (entry := cluster.status().draining("dns").get(leaving)) and entry.waiting_for)
        catch_up("after-the-opt-out")
        with cluster.stopped("keeper"):
            for grant in cluster.api.items(f"rolebindings.{RBAC}", losing):
                cluster.api.patch(
                    f"rolebindings.{RBAC}", losing, grant["metadata"]["name"], metadata={"finalizers": []}
                )
                cluster.api.delete(f"rolebindings.{RBAC}", losing, grant["metadata"]["name"])
            becomes(lambda: direct.may("list", INGRESSES, losing), False)
            with cluster.stopped("proxy"):
                pass
            eventually(lambda: f"in namespace {losing}" in cluster.cli("status").stdout, 120)
            assert records("DELETE") == []
        catch_up("after-the-grant")
        with cluster.stopped("proxy"):
            pass
        catch_up("after-the-restart")
        assert records("DELETE") == []
        cluster.api.delete(INGRESSES, leaving, "first")
        becomes(lambda: records("DELETE"), [f"first.{leaving}.example.com"])
