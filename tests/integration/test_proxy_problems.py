"""The proxy under large requests and replies, and how it reports a viewer's lasting troubles.

A trouble that lasts must appear in `nsgate status`, and in the metric on which its alert fires.
"""

import json

import pytest

from informer import Informer, join, new_viewer, pod_token, write
from nsgate.deploy.sandbox._plane import free_port
from nsgate.proxy.forward.budget import BUDGET_BYTES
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
# tests/unit/proxy/fence/test_troubles.py tests the real timings, in virtual time.
TIMINGS = {"nsgate.proxy.fence.troubles:LASTING_SECONDS": 3, "nsgate.proxy.fence.troubles:REPEAT_SECONDS": 3}
CRDS = "customresourcedefinitions.apiextensions.k8s.io"
MIB = 1 << 20


@pytest.fixture(scope="module")
def direct(cluster):
    return new_viewer(cluster, ["secrets", "configmaps", "brokens"])


def new_pod(cluster):
    """Returns a client of the proxy, with the token of a new Pod of the operator."""
    return cluster.behind_proxy(pod_token(cluster, unique("pod")))


def problems(cluster):
    """Returns the problems in `nsgate status` that are about a viewer."""
    report = json.loads(cluster.cli("status", "-o", "json").stdout)
    return [entry["problem"] for entry in report["problems"] if "viewer" in entry["problem"]]


def counted(cluster, kind):
    return cluster.metric("proxy", "nsgate_proxy_problems", type=kind)


def test_writes_beyond_the_budget_wait_their_turn_and_a_reply_beyond_it_passes_whole(cluster, direct):
    operator = new_pod(cluster)
    namespace = join(cluster, direct)
    operator.items("configmaps")
    padding = {"ignored": "x" * (3 * MIB - 1000)}
    replies = in_parallel(lambda _: write(operator, namespace, "configmaps", **padding), range(30), threads=30)
    assert {reply.status for reply in replies} == {201}

    # The reply to the deletion of a collection holds every deleted object.
    data = {"k": "x" * 1_000_000}
    in_parallel(lambda number: operator.create("configmaps", namespace, f"c{number}", data=data), range(40))
    deleted = operator.send("DELETE", path("configmaps", namespace))
    assert (deleted.status, len(deleted.json()["items"])) == (200, 40)
    assert len(deleted.data) > BUDGET_BYTES


def test_a_chunked_write_goes_the_same_way_and_one_past_the_limit_is_refused(cluster, direct):
    operator = new_pod(cluster)
    namespace = join(cluster, direct)
    headers = {"Authorization": f"Bearer {operator.token}", "Content-Type": "application/json"}

    def post(*chunks):
        url = operator.url + path("configmaps", namespace)
        return operator._pool.request("POST", url, body=iter(chunks), headers=headers, chunked=True)

    assert post(b'{"metadata":', b'{"name":"proxy"}}').status == 201
    assert operator.patch("configmaps", namespace, "proxy", data={"k": "v"})["data"] == {"k": "v"}
    assert post(b" " * (4 * MIB + 1)).status == 413
    assert write(operator, namespace, "configmaps", ignored="x" * 4 * MIB).status == 413


def test_a_broken_conversion_a_lasting_fence_and_a_write_never_repeated_are_named_until_they_end(cluster, direct):
    """Each of the three takes seconds to count as a problem, so they share one test."""
    reader = new_pod(cluster)  # watches the kind whose conversion breaks
    quitter = new_pod(cluster)  # has a write refused by the fence, and does not repeat it
    member = join(cluster, direct)

    # Objects are stored as v2 and watched as v1, so they must be converted.
    broken = cluster.install_crd("Broken")
    [stored] = cluster.api.get(CRDS, None, broken)["spec"]["versions"]
    versions = [{**stored, "storage": False}, {**stored, "name": "v2"}]
    cluster.api.patch(CRDS, None, broken, spec={"versions": versions})
    v2 = path(broken, member).replace("/v1/", "/v2/")
    body = {"apiVersion": "example.com/v2", "kind": "Broken", "metadata": {"generateName": "b"}}
    eventually(lambda: cluster.api.send("POST", v2, body).status == 201)
    cluster.api.call("POST", v2, body)
    with Informer(quitter, "secrets"), Informer(reader, broken), Informer(reader, "secrets"):
        # With no keeper, a new member gets no grant and so stays fenced. Meanwhile the conversion webhook breaks.
        with cluster.stopped("keeper"):
            joining = cluster.api.new_namespace(apps="yes")
            eventually(lambda: "your watch" in write(quitter, joining, "secrets").json()["message"])
            cluster.api.create(broken, joining, "b", apiVersion="example.com/v1", kind="Broken")
            webhook = {"conversionReviewVersions": ["v1"], "clientConfig": {"url": f"https://127.0.0.1:{free_port()}"}}
            cluster.api.patch(CRDS, None, broken, spec={"conversion": {"strategy": "Webhook", "webhook": webhook}})
            eventually(lambda: counted(cluster, "fenced"))
            assert any(f"has its writes refused in {joining}" in problem for problem in problems(cluster))

        # The keeper is back, so the fence lifts. The other two problems appear.
        eventually(lambda: counted(cluster, "unrepeated") and counted(cluster, "unreadable"), 90)
        told = problems(cluster)
        assert any(f"cannot be shown {broken}" in problem and "conversion webhook" in problem for problem in told), told
        unrepeated = f"has not repeated a write that the fence refused, of secrets in {joining}"
        assert any(unrepeated in problem for problem in told)
        assert write(reader, member, "secrets").status == 201

        # The conversion is mended, and the write is repeated.
        cluster.api.patch(CRDS, None, broken, spec={"conversion": {"strategy": "None", "webhook": None}})
        assert write(quitter, joining, "secrets").status == 201
        becomes(lambda: problems(cluster), [])


def test_a_slow_reader_is_sent_every_large_event_of_many_members(cluster, direct):
    spaces = in_parallel(lambda _: cluster.api.new_namespace(apps="yes"), range(50))
    eventually(lambda: {*spaces} <= cluster.status().granted_in["apps"])
    with Informer(new_pod(cluster), "secrets") as informer:
        informer.pause = 0.05
        large = {"k": "x" * 900_000}
        in_parallel(lambda namespace: cluster.api.create("secrets", namespace, "large", stringData=large), spaces)
        becomes(lambda: {namespace for namespace, name in list(informer.cache) if name == "large"}, {*spaces})
