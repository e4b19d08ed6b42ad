"""The proxy's merged view behaves as an API server does, and gives nobody a read outside the members.

The fixtures `direct` and `operator` are clients with the viewer's token: `direct` of the API server, and `operator` of
the proxy.
"""

import asyncio
import itertools
import ssl
import subprocess
from urllib.parse import quote

import aiohttp
import pytest

from informer import Informer, events, in_members, join, key, new_viewer
from nsgate.deploy.sandbox._plane import free_port
from support import SYSTEM_NS, becomes, eventually, in_parallel, loopback_tls, path, pod_spec, total, unique

CONFIG = """
version: 1
scopes:
  - name: apps
    namespaces: {selector: apps=yes}
    resources: [{name: secrets, watch: namespaced}, {name: pods, watch: namespaced}]
    grants: [{clusterRole: operator, serviceAccount: default/operator}]
    viewers: [default/operator]
  - name: mixed
    namespaces: {selector: mixed=yes}
    resources: [configmaps, {name: secrets, watch: namespaced}]
    grants: [{clusterRole: operator, serviceAccount: default/operator}]
    viewers: [default/operator]
"""
WITHOUT = ("controller",)
CONTROLLERS = ("namespace", "serviceaccount")
SECRETS = path("secrets")
STREAMING = "watch=1&sendInitialEvents=true&resourceVersionMatch=NotOlderThan&allowWatchBookmarks=true"
TABLE = "application/json;as=Table;g=meta.k8s.io;v=v1"
METADATA = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1"


@pytest.fixture(scope="module")
def direct(cluster):
    return new_viewer(cluster, ["secrets", "pods", "pods/exec", "pods/portforward", "configmaps", "widgets", "brokens"])


@pytest.fixture(scope="module")
def operator(cluster, direct):
    return cluster.behind_proxy(direct.token)


@pytest.fixture(scope="module")
def members(cluster, direct):
    """Three members with three Secrets each. The members' names sort differently with and without a trailing slash."""
    names = ["team", "team-a", "team0"]
    for ns in names:
        cluster.api.create("namespaces", None, ns)
        join(cluster, direct, ns)
        for name in "abc":
            cluster.api.create("secrets", ns, name, {"name": name, "fixed": ""}, stringData={"k": name})
    cluster.api.create("secrets", "kube-public", "a", {"name": "a", "fixed": ""})
    return names


def fixed(cluster):
    """The nine Secrets of the fixture `members`, which have the label "fixed", as the API server lists them."""
    return [obj for obj in in_members(cluster, "secrets") if "fixed" in obj["metadata"].get("labels", {})]


def kubectl(cluster, *args):
    """Runs kubectl as the viewer, through the proxy."""
    env = {**cluster._env(), "KUBECONFIG": cluster._proxy_kubeconfig("apps", "default/operator")}
    command = [cluster._plane.binaries / "kubectl", *args]
    return subprocess.run(command, env=env, capture_output=True, text=True, timeout=60)


def test_no_account_reads_secrets_outside_the_members_and_the_proxy_reads_none(cluster, direct, operator, members):
    for account in cluster.api.items("serviceaccounts", SYSTEM_NS):
        name = account["metadata"]["name"]
        client = cluster.client_for(f"{SYSTEM_NS}/{name}")
        places = [None, "kube-public"]  # None asks about the whole cluster
        if name == "nsgate-proxy":
            places += members
        assert not any(client.may(verb, "secrets", ns) for verb in ("get", "list", "watch", "patch") for ns in places)
    assert direct.send("GET", SECRETS).status == 403
    assert [operator.send("GET", path("secrets", "kube-public", name)).status for name in (None, "a")] == [403, 403]


@pytest.mark.parametrize("limit", [0, 1, 2, 3, 4, 9])
def test_pages_hold_what_the_api_server_would_list_in_its_order(cluster, operator, members, limit):
    found = []
    versions = set()
    token = ""
    for number in itertools.count():
        page = operator.call("GET", f"{SECRETS}?labelSelector=fixed&limit={limit}&continue={token}")
        assert (page["kind"], page["apiVersion"]) == ("SecretList", "v1")
        assert len(page["items"]) == min(limit or 9, 9 - len(found))
        found += page["items"]
        versions.add(page["metadata"]["resourceVersion"])
        if number == 0:  # later pages must not show what is created after the first
            cluster.api.create("secrets", members[-1], "late", {"fixed": ""})
        token = page["metadata"].get("continue")
        if not token:
            break
    cluster.api.delete("secrets", members[-1], "late")
    assert (found, len(versions)) == (fixed(cluster), 1)


def test_selectors_narrow_and_bad_ones_get_the_api_servers_refusal(operator, members):
    def names(query):
        return [key(obj) for obj in operator.call("GET", f"{SECRETS}?{query}")["items"]]

    assert sorted(names("labelSelector=" + quote("name in (a)"))) == [(ns, "a") for ns in members]
    assert names("fieldSelector=metadata.namespace%3Dteam0,metadata.name%3Db") == [("team0", "b")]
    assert names("fieldSelector=metadata.namespace%3Dkube-public") == []
    for query in ("labelSelector=a%20b", "fieldSelector=no.such%3D1", "continue=nonsense"):
        assert operator.send("GET", f"{SECRETS}?{query}").status == 400


@pytest.mark.parametrize("accept", ["application/vnd.kubernetes.protobuf,application/json", METADATA, TABLE])
def test_each_form_is_that_of_the_api_server_in_lists_and_in_events(cluster, direct, operator, accept):
    ns = cluster.api.new_namespace()
    label = unique("form")
    only = f"?labelSelector={label}"
    cluster.api.create("secrets", ns, "s", {label: ""}, stringData={"k": "v"})
    direct_accept = accept.rpartition(",")[2]  # without protobuf, which the API server would choose

    def shape(obj):
        """The object without what differs from one read to the next: a row's age, and a list's metadata."""
        for row in obj.get("rows") or ():
            row["cells"][-1] = ""
        return {**obj, "metadata": None} if "rows" in obj or "items" in obj else obj

    def listed(client, accept):
        return client.send("GET", SECRETS + only, Accept=accept.replace("Metadata", "MetadataList")).json()

    version = listed(operator, accept)["metadata"]["resourceVersion"]
    with operator.stream(f"{SECRETS}{only}&watch=1&resourceVersion={version}", Accept=accept) as reply:
        ours = events(reply)
        join(cluster, direct, ns)
        with cluster.api.stream(f"{SECRETS}{only}&watch=1&resourceVersion=0", Accept=direct_accept) as expected:
            assert shape(next(ours)["object"]) == shape(next(events(expected))["object"])
        assert shape(listed(operator, accept)) == shape(listed(cluster.api, direct_accept))
        cluster.api.label(ns, apps=None)
        gone = next(ours)
    obj = gone["object"]["rows"][0]["object"] if accept == TABLE else gone["object"]
    assert (gone["type"], key(obj), obj["metadata"]["labels"]) == ("DELETED", (ns, "s"), {label: ""})


@pytest.mark.parametrize("streaming", [False, True])
def test_a_join_and_a_leave_arrive_on_the_open_watch(cluster, direct, operator, members, streaming):
    ns = cluster.api.new_namespace()
    cluster.api.create("secrets", ns, "before")
    with Informer(operator, "secrets", streaming=streaming) as informer:
        join(cluster, direct, ns)
        becomes(lambda: len(informer.log), 1)
        cluster.api.create("secrets", ns, "after")
        cluster.api.patch("secrets", ns, "before", stringData={"k": "v"})
        informer.agrees(lambda: in_members(cluster, "secrets"))
        cluster.api.label(ns, apps=None)
        informer.agrees(lambda: in_members(cluster, "secrets"))
    expected = ["ADDED before", "ADDED after", "MODIFIED before", "DELETED after", "DELETED before"]
    assert ([f"{what} {name}" for what, _, name in informer.log], informer.lists) == (expected, 1)


@pytest.mark.parametrize("resource", ["secrets", "configmaps"])
def test_a_streaming_list_has_one_closing_bookmark_for_merged_and_tagged_kinds(cluster, direct, resource):
    label = unique("streamed")
    namespaces = [join(cluster, direct, label="mixed") for _ in range(2)]
    for ns in namespaces:
        cluster.api.create(resource, ns, "x", {label: ""})
    client = cluster.behind_proxy(direct.token, "mixed")
    eventually(lambda: len(client.items(resource)) == len(in_members(cluster, resource, "mixed")))
    with client.stream(f"{path(resource)}?{STREAMING}&timeoutSeconds=1&labelSelector={label}") as reply:
        found = list(events(reply))
    assert {key(event["object"]) for event in found[:2]} == {(ns, "x") for ns in namespaces}
    marks = [event["object"]["metadata"].get("annotations") for event in found[2:]]
    assert marks[0] == {"k8s.io/initial-events-end": "true"} and not any(marks[1:])
    assert {event["object"]["kind"] for event in found} == {"Secret" if resource == "secrets" else "ConfigMap"}


def test_a_streaming_list_of_several_pages_holds_each_object_once(cluster, direct, operator):
    ns = cluster.api.new_namespace()
    names = [f"o{number:04}" for number in range(200)]
    in_parallel(lambda name: cluster.api.create("secrets", ns, name, {"long": ""}), names)
    join(cluster, direct, ns)
    eventually(lambda: operator.call("GET", SECRETS + "?labelSelector=long&limit=1")["items"])
    with operator.stream(f"{SECRETS}?{STREAMING}&labelSelector=long") as reply:
        found = itertools.takewhile(lambda event: event["type"] == "ADDED", events(reply))
        assert [event["object"]["metadata"]["name"] for event in found] == names
    cluster.api.label(ns, apps=None)
    becomes(lambda: operator.call("GET", SECRETS + "?labelSelector=long&limit=1")["items"], [])


def test_a_watch_that_times_out_resumes_with_no_list_and_misses_nothing(cluster, operator, members):
    with Informer(operator, "secrets", seconds=1) as informer:
        opened = cluster.metric("proxy", "nsgate_proxy_requests_total", identity="caller")
        for number in range(1000):  # writes until the informer has opened two more watches
            cluster.api.patch("secrets", members[number % 3], "a", stringData={"k": str(number)})
            if cluster.metric("proxy", "nsgate_proxy_requests_total", identity="caller") >= opened + 2:
                break
        informer.agrees(lambda: in_members(cluster, "secrets"))
    assert (len(informer.log), informer.lists) == (number + 1, 1)


def test_a_version_that_is_not_known_to_be_whole_gets_410(cluster, operator, members):
    becomes(lambda: cluster.metric("proxy", "nsgate_proxy_open_requests"), 0)  # an open watch would send the version
    version = cluster.api.patch("secrets", members[0], "a", stringData={"k": "new"})["metadata"]["resourceVersion"]
    with operator.stream(f"{SECRETS}?watch=1&resourceVersion={version}") as reply:
        assert [(event["type"], event["object"]["code"]) for event in events(reply)] == [("ERROR", 410)]


def test_a_kind_that_the_config_forgot_is_merged_and_one_without_a_right_is_refused(cluster, operator, members):
    widgets = cluster.install_crd("Widget")
    for ns in (members[0], "kube-public"):
        cluster.api.create(widgets, ns, "w", apiVersion="example.com/v1", kind="Widget")
    assert [key(obj) for obj in operator.items(widgets)] == [(members[0], "w")]
    refused = operator.send("GET", path("services"))
    assert refused.status == 403 and "default:operator" in refused.json()["message"]
    assert operator.send("GET", path("nodes")).status == 403


def test_the_viewers_own_namespace_is_included_where_its_role_allows(cluster, direct, operator, members):
    cluster.api.create("endpoints", "default", "own")
    cluster.kubectl("create", "role", "own", "--verb=list,watch", "--resource=endpoints")
    cluster.kubectl("create", "rolebinding", "own", "--role=own", "--serviceaccount=default:operator")
    eventually(lambda: direct.may("list", "endpoints", "default"))
    assert [key(obj) for obj in operator.items("endpoints")] == [("default", "own")]


def test_kubectl_agrees_with_what_the_viewer_can_do(cluster, operator, members):
    for ns in (members[0], "kube-public"):
        eventually(lambda ns=ns: cluster.api.get("serviceaccounts", ns, "default"))
        cluster.api.create("pods", ns, "listed", spec=pod_spec())
    lines = [line.split() for line in kubectl(cluster, "get", "pods", "-A").stdout.splitlines()]
    assert [line[:4] for line in lines] == [
        ["NAMESPACE", "NAME", "READY", "STATUS"],
        ["team", "listed", "0/1", "Pending"],
    ]
    served = cluster.kubectl("get", "ns", "-l", "apps=yes", "-o", "name")
    assert sorted(kubectl(cluster, "get", "ns", "-o", "name").stdout.split()) == sorted(served.split())
    assert [operator.send("GET", path("namespaces", None, ns)).status for ns in ("team", "kube-public")] == [200, 403]
    assert kubectl(cluster, "auth", "can-i", "list", "pods", "-A").stdout == "yes\n"
    asked = [("list", "namespaces"), ("list", "services"), ("delete", "pods"), ("list", "pods", "kube-public")]
    assert [operator.may(*question) for question in asked] == [True, False, False, False]


def test_a_watch_of_namespaces_follows_the_label(cluster, direct, operator):
    with Informer(operator, "namespaces") as informer:
        ns = join(cluster, direct)
        eventually(lambda: ("", ns) in informer.cache)
        cluster.api.label(ns, apps=None)
        informer.agrees(lambda: cluster.api.call("GET", path("namespaces") + "?labelSelector=apps")["items"])


@pytest.mark.parametrize("target", [SECRETS, path("configmaps"), path("secrets", "{ns}")])
async def test_a_watch_over_a_websocket_gets_one_event_in_each_message(cluster, direct, target):
    ns = join(cluster, direct, label="mixed")
    url, ca, server_name = cluster.service("proxy")
    client = cluster.behind_proxy(direct.token, "mixed")
    target = target.format(ns=ns) + "?labelSelector=socket"
    version = client.call("GET", target)["metadata"]["resourceVersion"]
    settings = {"ssl": ssl.create_default_context(cafile=ca), "server_hostname": server_name, "origin": url}
    async with (
        aiohttp.ClientSession(headers={"Authorization": f"Bearer {direct.token}"}) as session,
        session.ws_connect(f"{client.url}{target}&watch=true&resourceVersion={version}", **settings) as socket,
    ):
        for name in "ab":
            cluster.api.create("secrets" if "secrets" in target else "configmaps", ns, name, {"socket": ""})
        assert [key((await socket.receive_json(timeout=30))["object"]) for _ in "ab"] == [(ns, "a"), (ns, "b")]


async def test_exec_reaches_the_kubelet_as_the_caller(cluster, members):
    """A stand-in for the kubelet accepts the API server's upgrade, and then echoes in upper case."""
    asked = []

    async def kubelet(reader, writer):
        asked.append((await reader.readuntil(b"\r\n\r\n")).split()[1].decode())
        writer.write(b"HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: SPDY/3.1\r\n\r\n")
        while data := await reader.read(1 << 16):
            writer.write(data.upper())
        writer.close()

    async def upgrade(namespace, what):
        """Asks the proxy to upgrade a request for a Pod's subresource, checks the echo, and returns the status."""
        url, ca, name = cluster.service("proxy")
        host, port = url.removeprefix("https://").split(":")
        tls = ssl.create_default_context(cafile=ca)
        reader, writer = await asyncio.open_connection(host, port, ssl=tls, server_hostname=name)
        token = cluster.client_for("default/operator").token
        head = f"Host: {name}\r\nAuthorization: Bearer {token}\r\nConnection: Upgrade\r\nUpgrade: SPDY/3.1\r\n\r\n"
        writer.write(f"POST /scopes/apps{path('pods', namespace, 'run')}/{what} HTTP/1.1\r\n{head}".encode())
        try:
            reply_head = await reader.readuntil(b"\r\n\r\n")
            status = int(reply_head.split()[1])
            if status == 101:
                writer.write(b"x" * 300_000)
                assert await reader.readexactly(300_000) == b"X" * 300_000
            return status
        finally:
            writer.close()

    async with await asyncio.start_server(kubelet, "127.0.0.1", 0, ssl=loopback_tls()[0]) as server:
        status = {
            "addresses": [{"type": "Hostname", "address": "127.0.0.1"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": server.sockets[0].getsockname()[1]}},
        }
        cluster.api.create("nodes", None, "node", status=status)
        for ns in ("team0", "default"):
            cluster.api.create("pods", ns, "run", spec={**pod_spec(), "nodeName": "node"})
        for what in ("exec?command=true&stdout=true", "portforward"):
            # The fence answers 503 for as long as the proxy expects an earlier test's watch to be opened again.
            while (status := await upgrade("team0", what)) == 503:
                await asyncio.sleep(0.5)
            assert (status, await upgrade("default", what)) == (101, 403)
        assert await upgrade("team0", "attach?stdout=true") == 403  # which the role lacks
    assert [url.partition("?")[0] for url in asked] == ["/exec/team0/run/c", "/portForward/team0/run"]


def test_a_viewer_that_hangs_up_leaves_no_watch_upstream(cluster, operator, members):
    def upstream():
        metrics = cluster.api.send("GET", "/metrics").data.decode()
        return total(metrics, "apiserver_longrunning_requests", resource="pods", scope="namespace", verb="WATCH")

    with Informer(operator, "pods"):
        eventually(lambda: upstream() >= len(members))
    becomes(lambda: (upstream(), cluster.metric("proxy", "nsgate_proxy_merged_watches")), (0, 0))


def test_a_fault_of_the_whole_kind_is_no_empty_list(cluster, operator, members):
    """Every member's list fails, because the kind's conversion webhook is down."""
    broken = cluster.install_crd("Broken")
    crds = "customresourcedefinitions.apiextensions.k8s.io"
    for ns in cluster.kubectl("get", "ns", "-l", "apps=yes", "-o", "jsonpath={.items[*].metadata.name}").split():
        cluster.api.create(broken, ns, "b", apiVersion="example.com/v1", kind="Broken")
    [version] = cluster.api.get(crds, None, broken)["spec"]["versions"]
    webhook = {"conversionReviewVersions": ["v1"], "clientConfig": {"url": f"https://127.0.0.1:{free_port()}"}}
    spec = {"versions": [version, {**version, "name": "v2", "storage": False}]}
    cluster.api.patch(crds, None, broken, spec={**spec, "conversion": {"strategy": "Webhook", "webhook": webhook}})
    becomes(lambda: operator.send("GET", "/apis/example.com/v2/brokens").status, 500)
