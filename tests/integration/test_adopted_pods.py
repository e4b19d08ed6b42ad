"""The files that an adopted Pod mounts, as the keeper and the API server provide them."""

from interop.containers import account_files
from interop.operators import adopt
from support import ROOT, Client, path

CONFIG = '{"version": 1, "scopes": []}'
CONTROLLERS = ("serviceaccount",)


def test_the_mounted_ca_serves_for_the_proxy_and_the_api_server_and_openshifts_is_there_too(cluster, tmp_path):
    cluster.api.create("namespaces", None, "traefik")
    adopt(cluster, tmp_path, (ROOT / "tests/slow/traefik.yaml").read_text(), "--scope=edge", "--selector=edge=yes")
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
