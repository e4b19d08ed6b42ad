"""The files that an adopted Pod mounts, as the keeper and a real API server provide them.

No kubelet runs, so `account_files` works out the files from the Pod's projected volume.
"""

from functools import partial

from interop.operators import adopt
from nsgate.core.kube.client.kubeconfig import POD_ACCOUNT
from support import ROOT, Client, eventually, path

CONFIG = '{"version": 1, "scopes": []}'
CONTROLLERS = ("serviceaccount",)


def account_files(cluster, namespace, pod):
    """Yields the name and the content of each file that the kubelet would put in the Pod's ServiceAccount folder."""
    [container] = pod["spec"]["containers"]
    account = pod["spec"]["serviceAccountName"]
    [name] = (mount["name"] for mount in container["volumeMounts"] if mount["mountPath"] == POD_ACCOUNT)
    [sources] = (volume["projected"]["sources"] for volume in pod["spec"]["volumes"] if volume["name"] == name)
    for source in sources:
        config_map = source.get("configMap")
        if token := source.get("serviceAccountToken"):
            bound = "--bound-object-kind=Pod", f"--bound-object-name={pod['metadata']['name']}"
            yield token["path"], cluster.kubectl("create", "token", account, "-n", namespace, *bound).strip()
        elif config_map and config_map["name"] == "kube-root-ca.crt":
            yield "ca.crt", (cluster._folder / "ca.crt").read_text()
        elif config_map:
            if config_map.get("optional") and not cluster.api.get("configmaps", namespace, config_map["name"]):
                continue
            data = eventually(partial(cluster.api.get, "configmaps", namespace, config_map["name"]))["data"]
            yield from ((item["path"], data[item["key"]]) for item in config_map["items"])
        else:
            yield from ((item["path"], namespace) for item in source["downwardAPI"]["items"])


def test_the_mounted_ca_serves_for_the_proxy_and_the_api_server_and_openshifts_is_there_too(cluster, tmp_path):
    cluster.api.create("namespaces", None, "traefik")
    adopt(cluster, tmp_path, (ROOT / "tests/e2e/traefik.yaml").read_text(), "--scope=edge", "--selector=edge=yes")
    assert cluster.api.get("networkpolicies.networking.k8s.io", "traefik", "nsgate-egress-deployment-traefik")
    template = cluster.api.get("deployments.apps", "traefik", "traefik")["spec"]["template"]
    pod = cluster.api.create("pods", "traefik", "traefik", spec=template["spec"])
    files = dict(account_files(cluster, "traefik", pod))
    assert sorted(files) == ["ca.crt", "namespace", "token"]

    ca_file = tmp_path / "ca.crt"
    ca_file.write_text(files["ca.crt"])
    proxy_url, _, proxy_name = cluster.service("proxy")
    through_proxy = Client(proxy_url, ca_file, files["token"], server_hostname=proxy_name)
    direct = Client(cluster.api.url, ca_file, files["token"])
    assert through_proxy.send("GET", path("nodes")).status == 200
    assert direct.send("GET", path("nodes")).status == 200
    assert direct.send("GET", path("secrets")).status == 403

    cluster.api.create("configmaps", "traefik", "openshift-service-ca.crt", data={"service-ca.crt": "its CA"})
    assert dict(account_files(cluster, "traefik", pod))["service-ca.crt"] == "its CA"
