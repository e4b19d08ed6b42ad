"""Traefik, adopted with default flags. It reads Ingresses in the members, and its own Service in its own namespace."""

import json
import re
from contextlib import ExitStack
from pathlib import Path

import pytest
import urllib3

from interop.containers import running_pod, tool
from interop.operators import adopt
from nsgate.deploy.sandbox._plane import free_port
from support import Relay, becomes, eventually, json_server, path

CONFIG = '{"version": 1, "scopes": []}'
CONTROLLERS = ("serviceaccount",)
INGRESSES = "ingresses.networking.k8s.io"
PUBLISHED = {"ingress": [{"hostname": "edge.example.com"}]}
MANIFESTS = Path(__file__).with_name("traefik.yaml")


@pytest.fixture(scope="module")
def web_port(cluster, tmp_path_factory):
    """The port on which the running Traefik takes requests."""
    cluster.api.create("namespaces", None, "traefik")
    adopt(cluster, tmp_path_factory.mktemp("adopted"), MANIFESTS.read_text(), "--scope=edge", "--selector=edge=yes")
    cluster.api.call(
        "PATCH", path("services", "traefik", "traefik") + "/status", {"status": {"loadBalancer": PUBLISHED}}
    )
    port = free_port()

    def on_loopback(address):
        return f"=127.0.0.1:{port if address[1] == '8000' else free_port()}"

    def command(container):
        arguments = [re.sub(r"=:(\d+)", on_loopback, argument) for argument in container["args"]]
        return tool("traefik"), *arguments, "--global.checkNewVersion=false", "--global.sendAnonymousUsage=false"

    def is_connected():
        child.check()
        return json.loads(cluster.cli("status", "-o", "json").stdout)["viewers"][0]["connected"]

    template = cluster.api.get("deployments.apps", "traefik", "traefik")["spec"]["template"]
    with running_pod(cluster, "traefik", template, command) as child:
        eventually(is_connected)
        yield port
        child.check()


@pytest.fixture
def publish(cluster):
    """Gives a namespace an Ingress for the host NAMESPACE.example.com, with a backend that answers."""
    with json_server(lambda *_: (200, {})) as url, ExitStack() as relays:
        backend_address = ("127.0.0.1", urllib3.util.parse_url(url).port)

        def publish_in(namespace):
            # An endpoint cannot be a loopback address, but the sandbox's ClusterIPs are.
            by_cluster_ip = {"annotations": {"traefik.ingress.kubernetes.io/service.nativelb": "true"}}
            spec = {"ports": [{"port": 8080}]}
            service = cluster.api.create("services", namespace, "site", meta=by_cluster_ip, spec=spec)
            relays.enter_context(Relay(backend_address, address=(service["spec"]["clusterIP"], 8080)))
            backend = {"service": {"name": "site", "port": {"number": 8080}}}
            paths = [{"path": "/", "pathType": "Prefix", "backend": backend}]
            rule = {"host": f"{namespace}.example.com", "http": {"paths": paths}}
            cluster.api.create(INGRESSES, namespace, "site", spec={"rules": [rule]})

        yield publish_in


def answer_for(port, namespace):
    headers = {"Host": f"{namespace}.example.com"}
    return urllib3.request("POST", f"http://127.0.0.1:{port}/", json={}, headers=headers, timeout=30).status


def address_in(cluster, namespace):
    return cluster.api.get(INGRESSES, namespace, "site")["status"]["loadBalancer"]


def test_an_ingress_is_routed_and_given_an_address_only_in_a_member(cluster, web_port, publish):
    outsider, member = cluster.api.new_namespace(), cluster.api.new_namespace(edge="yes")
    publish(outsider)  # first, so that Traefik would have seen this one by the time it serves the other
    publish(member)
    becomes(lambda: answer_for(web_port, member), 200)
    becomes(lambda: address_in(cluster, member), PUBLISHED)
    assert (answer_for(web_port, outsider), address_in(cluster, outsider)) == (404, {})

    cluster.api.label(outsider, edge="yes")
    becomes(lambda: answer_for(web_port, outsider), 200)
    becomes(lambda: address_in(cluster, outsider), PUBLISHED)
    assert json.loads(cluster.cli("status", "-o", "json").stdout)["problems"] == []
