"""Whatever goes wrong under a merged watch, the client's cache ends up equal to what the members hold.

The fixture `informer` watches Secrets through the proxy, and checks its cache when the test ends. The fixture `direct`
is the viewer's client of the API server.
"""

import signal
from contextlib import contextmanager

import pytest

from informer import Informer, events, in_members, join, key, new_viewer, pod_token
from support import RBAC, Relay, becomes, encoded, eventually, path, through, unique

CONFIG = """
version: 1
scopes:
  - name: apps
    namespaces: {selector: apps=yes}
    resources: [{name: secrets, watch: namespaced}]
    grants: [{clusterRole: operator, serviceAccount: default/operator}]
    viewers: [default/operator, default/bound]
"""
CONTROLLERS = ("serviceaccount",)


@pytest.fixture(scope="module")
def direct(cluster):
    return new_viewer(cluster, ["secrets", "configmaps", "pods"])


@pytest.fixture(scope="module")
def members(cluster, direct):
    return [join(cluster, direct) for _ in range(3)]


@pytest.fixture
def informer(cluster, direct, members):
    with Informer(cluster.behind_proxy(pod_token(cluster, unique("pod"))), "secrets", streaming=True) as running:
        yield running
        running.agrees(lambda: in_members(cluster, "secrets"))


def churn(cluster, members):
    """In each namespace, deletes a Secret if there is one, and creates two."""
    for ns in members:
        for obj in cluster.api.items("secrets", ns)[:1]:
            cluster.api.delete("secrets", ns, obj["metadata"]["name"])
        for _ in range(2):
            cluster.api.create("secrets", ns, unique("s"))


@contextmanager
def proxy_behind_relay(cluster):
    """Restarts the proxy so that it reaches the API server through a Relay for the block, and yields the Relay."""
    with Relay(("127.0.0.1", cluster._plane.port)) as relay:
        cluster.stop("proxy")
        kubeconfig = through(relay, cluster.kubeconfig_for("nsgate-system/nsgate-proxy"), cluster._plane.port)
        cluster.start("proxy", f"--kubeconfig={kubeconfig}")
        yield relay
        cluster.restart("proxy")  # a restart, with the usual kubeconfig


def test_after_a_restart_of_the_proxy_the_client_gets_what_it_missed_and_does_not_list(cluster, members, informer):
    churn(cluster, members)
    informer.agrees(lambda: in_members(cluster, "secrets"))
    with cluster.stopped("proxy"):
        churn(cluster, members)
    informer.agrees(lambda: in_members(cluster, "secrets"))
    assert informer.lists == 1


def test_a_crash_of_the_proxy_during_which_a_namespace_leaves(cluster, direct, members, informer):
    leaving = join(cluster, direct)
    churn(cluster, [*members, leaving])
    with cluster.stopped("proxy", by=signal.SIGKILL):
        churn(cluster, members)
        cluster.api.label(leaving, apps=None)
    becomes(lambda: informer.lists, 2)


def test_dropped_connections_in_the_midst_of_changes(cluster, members, informer):
    for _ in range(10):
        churn(cluster, members)
        informer.disconnect()
    eventually(lambda: informer.log or informer.lists > 1)


def test_a_restart_of_the_api_server_which_expires_every_version(cluster, members, informer):
    churn(cluster, members)
    informer.agrees(lambda: in_members(cluster, "secrets"))
    with proxy_behind_relay(cluster) as relay:
        churn(cluster, members)
        informer.agrees(lambda: in_members(cluster, "secrets"))
        lists = informer.lists

        # The proxy is cut off, and misses changes that the restarted API server can no longer send.
        relay.refusing = True
        relay.drop()
        churn(cluster, members)
        with cluster.api_server_down():
            pass
        relay.refusing = False
        informer.agrees(lambda: in_members(cluster, "secrets"))
        assert informer.lists == lists + 1  # the proxy cannot say what was deleted, so the client's own cache must


def test_a_token_that_ends_under_an_open_watch(cluster, direct, members):
    client = cluster.behind_proxy(pod_token(cluster, "rotating"))
    with Informer(client, "secrets") as informer:
        with_old_token = cluster._client(client.token)
        client.token = direct.token
        cluster.api.delete("pods", "default", "rotating")
        eventually(lambda: with_old_token.send("GET", "/api").status == 401)
        churn(cluster, [*members, join(cluster, direct)])
        informer.agrees(lambda: in_members(cluster, "secrets"))


def test_a_reader_that_stalls_is_cut_off_and_holds_back_no_other(cluster, direct, members, informer):
    cluster.api.create("secrets", members[0], "big")
    with Informer(cluster.behind_proxy(direct.token), "secrets") as slow:
        slow.reading.clear()
        for number in range(40):
            cluster.api.patch("secrets", members[0], "big", data={"k": encoded(bytes([number]) * 500_000)})
        informer.agrees(lambda: in_members(cluster, "secrets"))
        becomes(lambda: cluster.metric("proxy", "nsgate_proxy_open_requests"), 1)
        slow.reading.set()
        slow.agrees(lambda: in_members(cluster, "secrets"))
    cluster.api.delete("secrets", members[0], "big")
    assert "Traceback" not in cluster.logs("proxy")


def test_a_namespace_that_answers_403_is_fenced_and_retried_while_the_others_flow(cluster, members):
    """The viewer default/bound has no grant, so the test can give and take its rights with RoleBindings."""
    direct = cluster.new_account("bound")
    good, bad = members[:2]
    client = cluster.behind_proxy(direct.token)

    def bind(ns, role):
        cluster.kubectl(
            "create", "rolebinding", role, "-n", ns, "--clusterrole", role, "--serviceaccount=default:bound"
        )

    rule = {"apiGroups": [""], "resources": ["configmaps"], "verbs": ["create"]}
    cluster.api.create(f"clusterroles.{RBAC}", None, "writer", rules=[rule])
    bind(bad, "writer")
    for namespace in cluster.api.call("GET", path("namespaces") + "?labelSelector=apps")["items"]:
        if namespace["metadata"]["name"] != bad:
            bind(namespace["metadata"]["name"], "operator")

    def write(ns):
        return client.send("POST", path("configmaps", ns), {"metadata": {"generateName": "c"}})

    # A list fails while one member refuses it.
    refused = client.send("GET", path("secrets"))
    assert refused.status == 503 and bad in refused.json()["message"]

    # Under a watch, only the member that refuses falls behind, and writes there are fenced until it has caught up.
    bind(bad, "operator")
    with Informer(client, "secrets") as informer:
        cluster.api.delete(f"rolebindings.{RBAC}", bad, "operator")
        eventually(lambda: not direct.may("watch", "secrets", bad))
        informer.disconnect()  # an open watch outlives its right
        eventually(lambda: "403" in write(bad).json().get("message", ""))
        before = cluster.api.items("secrets", bad)
        churn(cluster, members)
        informer.agrees(lambda: [*before, *(obj for obj in in_members(cluster, "secrets") if key(obj)[0] != bad)])
        assert write(good).status == 201
        assert write(bad).status == 503
        bind(bad, "operator")
        informer.agrees(lambda: in_members(cluster, "secrets"))
        becomes(lambda: write(bad).status, 201)
    assert informer.lists == 1


def test_a_write_whose_answer_is_lost_is_not_to_be_repeated(cluster, direct, members):
    client = cluster.behind_proxy(pod_token(cluster, "writing"))
    with proxy_behind_relay(cluster) as relay:
        with cluster.other_webhook("validating", members[0], lambda _: relay.drop() or {}):
            reply = client.send("POST", path("configmaps", members[0]), {"metadata": {"generateName": "once"}})
        assert (reply.status, reply.headers.get("Retry-After")) == (503, None)


def test_a_viewer_past_the_limit_is_told_to_tag_and_others_go_on(cluster, direct, members):
    count = len(cluster.api.call("GET", path("namespaces") + "?labelSelector=apps")["items"])
    cluster.stop("proxy")
    cluster.start("proxy", f"--max-merged-watches={2 * count}")
    greedy, modest = (cluster.behind_proxy(pod_token(cluster, name)) for name in ("greedy", "modest"))
    with (
        Informer(greedy, "secrets"),
        Informer(modest, "secrets") as other,
        greedy.stream(path("pods") + "?watch=1") as last,
    ):
        refused = greedy.send("GET", path("configmaps") + "?watch=1")
        assert refused.status == 403 and "watch: tagged" in refused.json()["message"]
        churn(cluster, [join(cluster, direct)])
        assert "watch: tagged" in list(events(last))[-1]["object"]["message"]
        other.agrees(lambda: in_members(cluster, "secrets"))
