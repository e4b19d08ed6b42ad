"""kopf (Python) and fabric8 (Java) watch all namespaces through the proxy, and must see only the members' objects.

Each watches ConfigMaps, which are tagged, and Secrets, which the proxy merges from one watch in each namespace. For
each event, the client prints the namespace, the kind, and "here" or "gone".
"""

import base64
import json
import sys
from pathlib import Path

import pytest
import yaml

from informer import new_viewer
from interop.operators import run
from support import becomes

CONFIG = """
version: 1
scopes:
  - name: apps
    namespaces: {selector: apps=yes}
    resources: [configmaps, {name: secrets, watch: namespaced}]
    grants: [{clusterRole: operator, serviceAccount: default/operator}]
    viewers: [default/operator]
"""
WITHOUT = ("controller",)
KOPF = """
import kopf

@kopf.on.event("v1", "configmaps")
@kopf.on.event("v1", "secrets")
async def note(type, namespace, body, **_):
    print(namespace, body["kind"], "gone" if type == "DELETED" else "here", flush=True)
"""


@pytest.fixture(scope="module")
def settings(cluster):
    """The text of the viewer's kubeconfig."""
    new_viewer(cluster, ["configmaps", "secrets"])
    return cluster._proxy_kubeconfig("apps", "default/operator").read_text()


def kopf(settings, folder):
    """Returns the command that runs the kopf client."""
    (folder / "handlers.py").write_text(KOPF)
    # kopf ignores tls-server-name, and no DNS here resolves the Service's name.
    settings["clusters"][0]["cluster"]["insecure-skip-tls-verify"] = True
    del settings["clusters"][0]["cluster"]["certificate-authority-data"]
    (folder / "kubeconfig").write_text(json.dumps(settings))
    return sys.executable, "-m", "kopf", "run", "--standalone", "--all-namespaces", folder / "handlers.py"


def fabric8(settings, folder):
    """Returns the command that runs the Java client. It gets properties, as it ignores a kubeconfig's tokenFile."""
    source = Path(__file__).with_name("fabric8")
    server = settings["clusters"][0]["cluster"]
    goal = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:build-classpath"
    run("mvn", "-B", "-q", "-f", source / "pom.xml", goal, f"-Dmdep.outputFile={folder / 'classpath'}")
    address = server["server"].split("/")[2].partition(":")[0]
    name = server["tls-server-name"]
    (folder / "hosts").write_text(f"{address} {name}\n127.0.0.1 localhost\n")
    (folder / "ca.crt").write_bytes(base64.b64decode(server["certificate-authority-data"]))
    properties = {
        "jdk.net.hosts.file": folder / "hosts",
        "vertx.disableDnsResolver": "true",
        "kubernetes.master": server["server"].replace(address, name),
        "kubernetes.certs.ca.file": folder / "ca.crt",
        "kubernetes.auth.serviceAccount.token": settings["users"][0]["user"]["tokenFile"],
    }
    options = (f"-D{key}={value}" for key, value in properties.items())
    return "java", *options, "-cp", (folder / "classpath").read_text(), source / "Informer.java"


@pytest.mark.parametrize("client", [kopf, fabric8])
def test_it_follows_the_label_across_a_restart_of_the_proxy(cluster, settings, tmp_path, client):
    first, second = (cluster.api.new_namespace() for _ in range(2))
    for ns in (first, second):
        for resource in ("configmaps", "secrets"):
            cluster.api.create(resource, ns, "x")
    command = client(yaml.safe_load(settings), tmp_path)
    with cluster.running(client.__name__, *command, KUBECONFIG=tmp_path / "kubeconfig") as child:

        def states(ns):
            """The last state that the client has printed for each kind in a namespace."""
            child.check()
            finished_lines = child.stdout.read_text().rpartition("\n")[0].splitlines()
            lines = (line.split() for line in finished_lines if line.startswith(f"{ns} "))
            return list({kind: state for _, kind, state in lines}.values())

        cluster.api.label(first, apps="yes")
        becomes(lambda: (states(first), states(second)), (["here"] * 2, []))
        cluster.api.label(first, apps=None)
        becomes(lambda: states(first), ["gone"] * 2)
        with cluster.stopped("proxy"):
            cluster.api.label(second, apps="yes")
        becomes(lambda: (states(first), states(second)), (["gone"] * 2, ["here"] * 2))
        cluster.api.label(second, apps=None)
        becomes(lambda: states(second), ["gone"] * 2)
