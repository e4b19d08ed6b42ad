"""What lasts is a problem in `nsgate status`, with a metric for its alert. One viewer cannot exhaust the proxy."""

import json
import re
from pathlib import Path

import pytest

from informer import Informer, join, new_viewer, pod_token, write
from nsgate.deploy.sandbox._plane import free_port
from support import becomes, eventually, in_parallel, path, unique

CONFIG = """
version: 1
scopes:
  - name: apps
    namespaces: {selector: apps=yes}
    watch: namespaced
    resources: [secrets, configmaps, {name: brokens.example.com, optional: true}]
    grants: [{clusterRole: operator, serviceAccount: default/operator}]
    viewers: [default/operator]
"""
CONTROLLERS = ("serviceaccount",)
CRDS = "customresourcedefinitions.apiextensions.k8s.io"
MIB = 1 << 20


@pytest.fixture(scope="module")
def direct(cluster):
    return new_viewer(cluster, ["secrets", "configmaps", "brokens"])


def new_pod(cluster):
    return cluster.behind_proxy(pod_token(cluster, unique("pod")))


def problems(cluster):
    report = json.loads(cluster.cli("status", "-o", "json").stdout)
    return [entry["problem"] for entry in report["problems"] if "viewer" in entry["problem"]]


def counted(cluster, kind):
    return cluster.metric("proxy", "nsgate_proxy_problems", type=kind)


def peak_memory(cluster):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{cluster.pid('proxy')}/status").read_text())[1]) << 10


def test_many_large_writes_and_a_huge_reply_take_bounded_memory(cluster, direct):
    operator, namespace = new_pod(cluster), join(cluster, direct)
    operator.items("configmaps")
    before = peak_memory(cluster)
    padding = {"ignored": "x" * (3 * MIB - 1000)}
    replies = in_parallel(lambda _: write(operator, namespace, "configmaps", **padding), range(100), threads=100)
    assert {reply.status for reply in replies} == {201}
    data = {"k": "x" * 1_000_000}
    in_parallel(lambda number: operator.create("configmaps", namespace, f"c{number}", data=data), range(200))
    deleted = operator.send("DELETE", path("configmaps", namespace))
    assert (deleted.status, len(deleted.data) > 200_000_000) == (200, True)
    assert peak_memory(cluster) - before < 150 * MIB


def test_a_chunked_write_goes_the_same_way_and_one_past_the_limit_is_refused(cluster, direct):
    operator, namespace = new_pod(cluster), join(cluster, direct)
    headers = {"Authorization": f"Bearer {operator.token}", "Content-Type": "application/json"}

    def post(*chunks):
        url = operator.url + path("configmaps", namespace)
        return operator._pool.request("POST", url, body=iter(chunks), headers=headers, chunked=True)

    assert post(b'{"metadata":', b'{"name":"proxy"}}').status == 201
    assert operator.patch("configmaps", namespace, "proxy", data={"k": "v"})["data"] == {"k": "v"}
    assert post(b" " * (4 * MIB + 1)).status == 413
    assert write(operator, namespace, "configmaps", ignored="x" * 4 * MIB).status == 413


def test_a_broken_conversion_a_lasting_fence_and_a_write_never_repeated_are_named_until_they_end(cluster, direct):
    """The three take their time side by side, each for a Pod of its own."""
    reader, quitter, member = new_pod(cluster), new_pod(cluster), join(cluster, direct)
    broken = cluster.install_crd("Broken")
    [stored] = cluster.api.get(CRDS, None, broken)["spec"]["versions"]
    versions = [{**stored, "storage": False}, {**stored, "name": "v2"}]
    cluster.api.patch(CRDS, None, broken, spec={"versions": versions})
    v2 = path(broken, member).replace("/v1/", "/v2/")
    body = {"apiVersion": "example.com/v2", "kind": "Broken", "metadata": {"generateName": "b"}}
    eventually(lambda: cluster.api.send("POST", v2, body).status == 201)
    cluster.api.call("POST", v2, body)
    with Informer(quitter, "secrets"), Informer(reader, broken), Informer(reader, "secrets"):
        with cluster.stopped("keeper"):
            joining = cluster.api.new_namespace(apps="yes")
            eventually(lambda: "your watch" in write(quitter, joining, "secrets").json()["message"])
            cluster.api.create(broken, joining, "b", apiVersion="example.com/v1", kind="Broken")
            webhook = {"conversionReviewVersions": ["v1"], "clientConfig": {"url": f"https://127.0.0.1:{free_port()}"}}
            cluster.api.patch(CRDS, None, broken, spec={"conversion": {"strategy": "Webhook", "webhook": webhook}})
            eventually(lambda: counted(cluster, "fenced"))
            assert any(f"has its writes refused in {joining}" in problem for problem in problems(cluster))
        eventually(lambda: counted(cluster, "unrepeated") and counted(cluster, "unreadable"), 90)
        told = problems(cluster)
        assert any(f"cannot be shown {broken}" in problem and "conversion webhook" in problem for problem in told), told
        assert any(f"has not repeated a write that the fence refused, of secrets in {joining}" in it for it in told)
        assert write(reader, member, "secrets").status == 201
        cluster.api.patch(CRDS, None, broken, spec={"conversion": {"strategy": "None", "webhook": None}})
        assert write(quitter, joining, "secrets").status == 201
        becomes(lambda: problems(cluster), [])


def test_large_events_in_many_members_take_bounded_memory_while_the_reader_is_slow(cluster, direct):
    spaces = in_parallel(lambda _: cluster.api.new_namespace(apps="yes"), range(100))
    eventually(lambda: {*spaces} <= cluster.status().granted_in["apps"])
    with Informer(new_pod(cluster), "secrets") as informer:
        Path(f"/proc/{cluster.pid('proxy')}/clear_refs").write_text("5")  # which resets the peak
        before, large = peak_memory(cluster), {"k": "x" * 900_000}
        informer.pause = 0.05
        in_parallel(lambda namespace: cluster.api.create("secrets", namespace, "large", stringData=large), spaces)
        becomes(lambda: len(informer.cache), len(spaces))
    assert peak_memory(cluster) - before < 80 * MIB
