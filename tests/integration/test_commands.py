"""The commands status, explain, plan, enable and disable, against a full install on a real API server.

The later tests check other things that an admin relies on: certificates from elsewhere, the webhook's limit on reviews,
the example alerts, and the kubectl plugin.
"""

import json
import re
import socket
import ssl
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

import pytest
import yaml

from nsgate.certs.issue import new_ca, new_leaf
from nsgate.core.model import install
from nsgate.deploy.sandbox._plane import free_port
from nsgate.proxy.fence.peers import PROBLEMS
from support import (
    RBAC,
    ROOT,
    SYSTEM_NS,
    QuickCluster,
    becomes,
    encoded,
    eventually,
    labels,
    nsgate,
    scope_config,
    unique,
)

CONFIG = """
version: 1
settings: {logFormat: json}
scopes:
  - name: a
    namespaces: {selector: "a=yes,!blocked", names: ["*", "!never-*"]}
    resources: [configmaps]
    grants: [{clusterRole: view, serviceAccount: default/operator}]
    drain: {finalizers: [example.com/x]}
  - name: listed
    namespaces: {fromConfigMap: wanted}
    resources: [services]
"""
GRANT = "nsgate:a:view:default:operator"
MUTATING = "mutatingwebhookconfigurations.admissionregistration.k8s.io"


@pytest.fixture(scope="module")
def cluster(cluster):
    cluster.new_account("operator")
    return cluster


def ask(cluster, *args, **options):
    """Runs a command, and returns its JSON output."""
    done = cluster.cli(*args, "-o", "json", **options)
    assert done.stderr == ""
    return json.loads(done.stdout)


def problems(cluster):
    return " | ".join(problem["problem"] for problem in ask(cluster, "status")["problems"])


def actions(rows):
    return [(row["action"], row["what"], row["count"]) for row in rows]


def test_enable_and_disable_edit_a_live_list(cluster):
    ns = cluster.api.new_namespace("listed")
    assert "wanted does not exist" in problems(cluster)
    assert cluster.cli("enable", "listed", ns, "--wait").stdout == f"{ns}: joins listed (list wanted)\n{ns}: done\n"
    assert cluster.api.get("configmaps", SYSTEM_NS, "wanted")["data"] == {"namespaces": f"{ns}\n"}
    cluster.api.patch("configmaps", SYSTEM_NS, "wanted", data={"namespaces": "* # all"})
    assert "has comments" in cluster.cli("disable", "listed", ns).stderr
    cluster.api.patch("configmaps", SYSTEM_NS, "wanted", data={"namespaces": "x*,listed-*"})
    assert cluster.cli("disable", "listed", ns).returncode == 0
    assert cluster.api.get("configmaps", SYSTEM_NS, "wanted")["data"] == {"namespaces": f"x*\nlisted-*\n!{ns}\n"}
    cluster.api.patch("configmaps", SYSTEM_NS, "wanted", data={"namespaces": ""})


def test_plan_enable_explain_and_status_tell_one_story(cluster):
    api = cluster.api
    ns, never = api.new_namespace(), api.new_namespace("never")
    api.create("configmaps", ns, "held", meta={"finalizers": ["example.com/x", "example.com/other"]})
    api.create("configmaps", ns, "free")

    # Before the opt-in. `enable` changes nothing if one of its namespaces cannot join.
    assert ask(cluster, "explain", ns)[0] == {"scope": "a", "served": False, "why": ["its labels do not match a=yes"]}
    assert actions(ask(cluster, "plan", "--label", f"{ns}:a=yes")) == [("grant", GRANT, 1), ("tag", "configmaps", 2)]
    assert "namespaces.names does not match" in cluster.cli("enable", "a", ns, never).stderr
    assert "a" not in api.labels("namespaces", None, ns)

    # Opt in, and plan an opt-out and the removal of the scope.
    assert cluster.cli("enable", "a", ns, "--wait").stdout.endswith(f"{ns}: done\n")
    assert api.labels("configmaps", ns, "free") and api.get(f"rolebindings.{RBAC}", ns, GRANT)
    assert [row["served"] for row in ask(cluster, "explain", ns, "cm/free")] == [True]
    assert ask(cluster, "status")["scopes"][0] == {"scope": "a", "members": 1, "draining": 0, "tagged": 2, "pending": 0}
    assert actions(ask(cluster, "plan", "--label", f"{ns}:a-")) == [
        ("revoke after the drain", GRANT, 1),
        ("strand", "example.com/other on configmaps", 1),
        ("untag after the drain", "configmaps", 2),
        ("wait for", "example.com/x on configmaps", 1),
    ]
    without = actions(ask(cluster, "plan", "-f", "-", input="version: 1\nscopes: []"))
    assert {("untag at prune", "configmaps", 2), ("revoke at prune", GRANT, 1)} < set(without)

    # Opt out. The drain lasts until the finalizer is removed.
    disabled = cluster.cli("disable", "a", ns, "--wait", "--timeout=2")
    assert "stays served while the operator has work" in disabled.stdout and "not done after 2 s" in disabled.stderr
    assert cluster.cli("explain", ns).stdout.splitlines()[3].split(maxsplit=2) == [
        "a",
        "yes",
        "it is draining, and waits for configmaps/held: example.com/x",
    ]
    shown = cluster.cli("status")
    assert (shown.returncode, "configmaps/held: example.com/x" in shown.stdout) == (0, True)
    api.patch("configmaps", ns, "held", metadata={"finalizers": None})
    assert cluster.cli("disable", "a", ns, "--wait").stdout.endswith(f"{ns}: done\n")
    becomes(
        lambda: sorted(event["reason"] for event in api.items("events", ns)), ["Drained", "Draining", "Joined", "Left"]
    )
    assert json.loads(cluster.logs("keeper").splitlines()[-1])["level"] == "info"


def test_status_diagnoses_a_broken_install(cluster):
    remove_ca_bundle = '[{"op":"remove","path":"/webhooks/0/clientConfig/caBundle"}]'
    broken = CONFIG.replace("[services]", "[services, things.example.com]")
    broken = broken.replace("view, serviceAccount: default/", "veiw, serviceAccount: absent/")
    with cluster.stopped("keeper", "webhook"):
        cluster.kubectl("patch", MUTATING, "nsgate", "--type=json", "-p", remove_ca_bundle)
        cluster.api.patch("configmaps", SYSTEM_NS, "nsgate", data={"config.yaml": broken})
        found = problems(cluster)
        assert cluster.cli("status").returncode == 1
        cluster.apply(CONFIG)
    for expected in (
        "lacks a caBundle",
        "no answer from the webhook",
        "no longer matches the config",
        "no keeper is leading",
        "the controller may not get things.example.com",
        "things.example.com is not served",
        "names ClusterRole veiw, which does not exist",
        "names ServiceAccount absent/operator, which does not exist",
    ):
        assert expected in found
    becomes(lambda: problems(cluster), "")


def test_a_certificate_folder_is_served_and_followed(cluster, tmp_path):
    def issue():
        now = datetime.now(UTC)
        ca = new_ca(now)
        leaf = new_leaf(ca, ["127.0.0.1"], now)
        (tmp_path / "tls.crt").write_bytes(leaf.certificate_pem)
        (tmp_path / "tls.key").write_bytes(leaf.key_pem)
        return leaf.certificate_pem.decode()

    port = free_port()
    first = issue()
    with cluster.replica("webhook", f"--address=127.0.0.1:{port}", f"--cert-dir={tmp_path}"):
        assert ssl.get_server_certificate(("127.0.0.1", port)) == first
        becomes(lambda: ssl.get_server_certificate(("127.0.0.1", port)), issue())


def test_a_flood_of_large_reviews_is_refused_at_once(cluster):
    address = cluster.api.get("services", SYSTEM_NS, "nsgate-webhook")["spec"]["clusterIP"], 8443
    tls = ssl._create_unverified_context()
    # Each request announces 32 MiB and sends no body. Four fill the webhook's 128 MiB, so the fifth is refused.
    held = [tls.wrap_socket(socket.create_connection(address, 30)) for _ in range(5)]
    for connection in held:
        connection.sendall(b"POST /mutate HTTP/1.1\r\nHost: x\r\nContent-Length: 33554432\r\n\r\n")
    becomes(lambda: cluster.metric("webhook", "nsgate_reviews_total", outcome="throttled"), 1)
    for connection in held:
        connection.close()
    eventually(cluster._is_admitting)


def test_the_example_alerts_use_metrics_that_exist(cluster):
    rules = yaml.safe_load((ROOT / "examples/alerts.yaml").read_text())["groups"][0]["rules"]
    named = {word for rule in rules for word in re.findall(r"nsgate_\w+", rule["expr"])}
    exported = "".join(
        cluster.health(process, "/metrics").data.decode() for process in ("webhook", "keeper", "controller")
    )
    exported += f"# TYPE {PROBLEMS.describe()[0].name} "  # the proxy's, which this config does not run
    assert named and not [name for name in named if f"# TYPE {name} " not in exported]


def test_certificates_of_ones_own_are_served_and_trusted(tmp_path):
    now = datetime.now(UTC)
    ca = new_ca(now)
    leaf = new_leaf(ca, install.served_hosts(SYSTEM_NS), now)
    (bundle := tmp_path / "ca.pem").write_bytes(ca.key_pem + ca.certificate_pem)
    text = nsgate("manifests", "-f", "-", "--external-certificates", "--ca-bundle", bundle, input=scope_config()).stdout
    assert set(re.findall(r"caBundle: (\S+)", text)) == {encoded(ca.certificate_pem)}
    with QuickCluster(scope_config(), without=["keeper", "webhook", "controller"]) as own:
        own.kubectl("apply", "-f", "-", input=text)
        data = {"tls.crt": encoded(leaf.certificate_pem), "tls.key": encoded(leaf.key_pem)}
        own.api.create("secrets", SYSTEM_NS, install.TLS_SECRET, data=data)
        ns = own.api.new_namespace(a="on")
        own.api.create("configmaps", ns, "stored")
        own.start("keeper")
        own.start("webhook")
        eventually(lambda: own.api.labels("configmaps", ns, "stored"))
        eventually(lambda: labels(own.api.create("configmaps", ns, unique("born"))))
        assert (own.api.get("secrets", SYSTEM_NS, install.TLS_SECRET)["data"], own.keeper_problems()) == (data, [])


def test_it_runs_as_a_kubectl_plugin(cluster):
    env = cluster._env()
    env["PATH"] += f":{Path(sys.executable).parent}"
    assert subprocess.check_output(["kubectl", "nsgate", "explain", "default"], env=env, text=True).startswith("SCOPE")
