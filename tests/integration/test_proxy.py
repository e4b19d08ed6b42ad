"""The proxy's view of tagged kinds, who may use it, and unmodified Go clients behind it, on the real API server.

The operator may write in the members, and has no right to list or watch. The proxy reads for it with the proxy's own
token, which these tests call lending.
"""

import gzip
import itertools
import json
from urllib.parse import quote

import pytest
import yaml

from informer import pod_token
from nsgate.core.base.errors import Problem
from nsgate.deploy.sandbox._proxy_tour import start_operator
from support import (
    RBAC,
    ROOT,
    SYSTEM_NS,
    becomes,
    deployment_spec,
    eventually,
    nsgate,
    path,
    total,
)
from support.cluster import validation_flags

CONFIG = """
version: 1
scopes:
  - name: apps
    namespaces: {selector: apps=yes}
    resources: [deployments.apps, replicasets.apps, pods, configmaps]
    grants: [{clusterRole: operator, serviceAccount: default/operator}]
    viewers: [default/operator, default/temporary]
    drain: {finalizers: [example.com/x]}
  - name: other
    namespaces: {selector: other=yes}
    resources: [configmaps, services]
    viewers: [default/someone]
"""
CONTROLLERS = ("garbagecollector", "namespace", "serviceaccount")
MAPS = path("configmaps")


@pytest.fixture(scope="module")
def operator(cluster):
    """A client of the proxy, with the token of the operator's Pod."""
    kinds = ["deployments", "deployments/status", "replicasets", "replicasets/status", "pods", "events", "configmaps"]
    rule = {"apiGroups": ["", "apps"], "resources": kinds, "verbs": ["get", "create", "update", "patch", "delete"]}
    cluster.api.create(f"clusterroles.{RBAC}", None, "operator", rules=[rule])
    cluster.new_account("operator")
    return cluster.behind_proxy(pod_token(cluster, "operator"))


def member(cluster, *names):
    """Returns a new member in which the operator has its grant, with a ConfigMap for each of `names`."""
    ns = cluster.api.new_namespace(apps="yes")
    direct = cluster.client_for("default/operator")
    eventually(lambda: direct.may("create", "configmaps", ns))
    for name in names:
        cluster.api.create("configmaps", ns, name, {"name": name})
    return ns


def watch(client):
    """Opens a watch of the changes to ConfigMaps from now on."""
    version = client.call("GET", MAPS + "?limit=1")["metadata"]["resourceVersion"]
    return client.stream(f"{MAPS}?watch=1&resourceVersion={version}")


def test_a_viewer_sees_its_scope_and_its_own_selector_narrows_that(cluster, operator):
    ns = member(cluster, "a", "b")
    cluster.api.create("configmaps", "default", "a", {"name": "a"})

    def names(selector):
        items = operator.call("GET", f"{MAPS}?labelSelector={quote(selector)}")["items"]
        return [(obj["metadata"]["namespace"], obj["metadata"]["name"]) for obj in items]

    assert names("") == [(ns, "a"), (ns, "b")]
    assert names("name in (a,c)") == [(ns, "a")]
    assert names("!scope.nsgate.dev/apps") == names("scope.nsgate.dev/apps!=true") == []


def test_replies_stay_native(cluster, operator):
    ns = member(cluster)
    for name in ("a", "b", "big"):
        cluster.api.create("configmaps", ns, name, {"native": ""}, data={"k": "x" * 100_000})
    only = f"{MAPS}?labelSelector=native"

    # Protobuf, and the other forms of a list.
    assert operator.send("GET", only, Accept="application/vnd.kubernetes.protobuf").data.startswith(b"k8s\0")
    for kind in ("Table", "PartialObjectMetadataList"):
        reply = operator.send("GET", only, Accept=f"application/json;as={kind};g=meta.k8s.io;v=v1")
        assert reply.json()["kind"] == kind

    # Compression.
    headers = {"Authorization": f"Bearer {operator.token}", "Accept-Encoding": "gzip"}
    packed = operator._pool.request("GET", operator.url + only, headers=headers, decode_content=False).data
    assert len(json.loads(gzip.decompress(packed))["items"]) == 3

    # Pages.
    first = operator.call("GET", only + "&limit=2")
    rest = operator.call("GET", f"{only}&limit=2&continue={first['metadata']['continue']}")
    assert [obj["metadata"]["name"] for obj in first["items"] + rest["items"]] == ["a", "b", "big"]


def test_writes_go_as_the_caller_and_are_limited_by_grants(cluster, operator):
    ns = member(cluster)
    assert operator.create("configmaps", ns, "c", data={"k": "v" * 500_000})["data"] == {"k": "v" * 500_000}
    refused = operator.send("POST", path("configmaps", "default"), {"metadata": {"name": "c"}})
    assert refused.status == 403
    assert 'User "system:serviceaccount:default:operator"' in refused.json()["message"]


@pytest.mark.parametrize(
    ("method", "target", "headers"),
    [
        ("GET", path("secrets"), {}),
        ("GET", path("services"), {}),
        ("GET", path("configmaps", SYSTEM_NS), {}),
        ("GET", path("configmaps", SYSTEM_NS, "nsgate"), {}),
        ("GET", "/api/v1//configmaps", {}),
        ("GET", "/api/v1/%63onfigmaps", {}),
        ("GET", "/api/v1/configmaps%2F..%2Fservices", {}),
        ("GET", "/api/v1/ConfigMaps", {}),
        ("GET", MAPS + "?labelSelector=&labelSelector=a", {}),
        ("GET", MAPS + "?labelSelector=&label%53elector=a", {}),
        ("GET", MAPS, {"Impersonate_User": "admin"}),
        ("GET", MAPS, {"impersonate_group": "system:masters"}),
        ("HEAD", MAPS, {}),
        ("DELETE", MAPS, {}),
        ("POST", path("tokenreviews.authentication.k8s.io"), {}),
    ],
)
def test_nothing_else_is_sent_as_the_proxy(cluster, operator, method, target, headers):
    lent = cluster.metric("proxy", "nsgate_proxy_requests_total", identity="proxy")
    reply = operator.send(method, target, **headers)
    assert reply.status >= 400 and b"nsgate-proxy" not in reply.data
    assert cluster.metric("proxy", "nsgate_proxy_requests_total", identity="proxy") == lent


def test_only_this_scopes_viewers_are_lent_anything(cluster, operator):
    stranger = cluster.new_account("stranger").token
    cases = [
        (None, "apps"),
        ("made-up", "apps"),
        (stranger, "apps"),
        (operator.token, "other"),
        (operator.token, "absent"),
    ]
    assert [cluster.behind_proxy(*case).send("GET", MAPS).status for case in cases] == [401, 401, 403, 403, 403]
    assert operator.token not in cluster.logs("proxy")


@pytest.mark.parametrize(
    ("account", "prefix", "cause"),
    [("operator", "/scopes/absent", "there is no such scope"), ("default", "", "is no scope's viewer")],
)
def test_a_go_client_shows_why_it_is_turned_away_at_discovery(cluster, operator, account, prefix, cause):
    kubeconfig = cluster._proxy_kubeconfig("apps", f"default/{account}")
    kubeconfig.write_text(kubeconfig.read_text().replace("/scopes/apps", prefix))
    for command in ("api-versions", "version"):
        with pytest.raises(Problem, match=cause):
            cluster.kubectl(command, f"--kubeconfig={kubeconfig}")


def test_during_a_drain_the_operator_sees_what_it_creates_at_once_and_no_object_loses_its_tag(cluster, operator):
    ns = member(cluster)
    cluster.api.create("configmaps", ns, "held", meta={"finalizers": ["example.com/x"]})
    cluster.api.label(ns, apps=None)
    eventually(lambda: (entry := cluster.status().draining("apps").get(ns)) and entry.waiting_for)

    # The finalizer holds the drain open. The operator and a tenant each create an object meanwhile.
    operator.create("configmaps", ns, "clean-up")
    cluster.api.create("configmaps", ns, "tenants")
    assert "scope.nsgate.dev/apps" in cluster.api.labels("configmaps", ns, "clean-up")
    replaced = cluster.api.call("PUT", path("configmaps", ns, "clean-up"), {"metadata": {"name": "clean-up"}})
    assert "scope.nsgate.dev/apps" in replaced["metadata"]["labels"]

    def seen():
        return [obj["metadata"]["name"] for obj in operator.items("configmaps") if obj["metadata"]["namespace"] == ns]

    becomes(seen, ["clean-up", "held", "tenants"])

    # Without the finalizer, the drain ends. The write is retried, as a list during the backfill raises the fence.
    remove_finalizer = "PATCH", path("configmaps", ns, "held"), {"metadata": {"finalizers": None}}
    becomes(lambda: operator.send(*remove_finalizer).status, 200)
    becomes(seen, [])


def test_a_client_that_hangs_up_ends_its_upstream_request(cluster, operator):
    def upstream():
        """Returns how many cluster-wide watches of ConfigMaps the API server has open."""
        metrics = cluster.api.send("GET", "/metrics").data.decode()
        return total(metrics, "apiserver_longrunning_requests", resource="configmaps", scope="cluster")

    before = upstream()
    watches = [watch(operator) for _ in range(5)]
    eventually(lambda: upstream() >= before + 5)
    for stream in watches:
        stream.close()
    eventually(lambda: upstream() <= before and cluster.metric("proxy", "nsgate_proxy_open_requests") == 0)


def test_a_client_that_stops_reading_holds_back_its_watch_and_misses_nothing(cluster, operator):
    ns = member(cluster, "c")
    slow, quick = watch(operator), watch(operator)
    values = [f"{number:02}" * 400_000 for number in range(40)]

    def read(reply):
        events = (json.loads(line)["object"] for line in reply)
        return (obj for obj in events if obj["metadata"]["namespace"] == ns)

    # One watch is read and the other is not. The proxy must not keep the unread events in memory.
    before = cluster.metric("proxy", "process_resident_memory_bytes")
    seen = read(quick)
    for value in values:
        cluster.api.patch("configmaps", ns, "c", data={"k": value})
        assert next(seen)["data"]["k"] == value
    assert cluster.metric("proxy", "process_resident_memory_bytes") - before < len("".join(values)) / 2

    # The slow client catches up. It must resume, as the API server ends a watch that stays behind.
    received = []
    while len(received) < len(values):
        received += itertools.islice(read(slow), len(values) - len(received))
        slow.close()
        slow = operator.stream(f"{MAPS}?watch=1&resourceVersion={received[-1]['metadata']['resourceVersion']}")
    assert [obj["data"]["k"] for obj in received] == values
    slow.close()
    quick.close()
    cluster.api.delete("configmaps", ns, "c")


def test_a_removed_viewer_loses_its_watch_and_the_others_keep_theirs(cluster, operator):
    temporary = cluster.behind_proxy(cluster.new_account("temporary").token)
    kept, lost = watch(operator), watch(temporary)
    with cluster.configured(CONFIG.replace(", default/temporary", "")):
        assert json.loads(lost.read().splitlines()[-1])["object"]["code"] == 403
        assert temporary.send("GET", MAPS).status == 403
        member(cluster, "later")
        assert b'"later"' in next(kept.read_chunked())
    kept.close()


def test_kube_controller_manager_follows_the_label_across_a_restart_of_the_proxy(cluster, operator):
    api = cluster.api
    first, second = api.new_namespace(), api.new_namespace()
    assert not any(cluster.client_for("default/operator").may(verb, "pods") for verb in ("list", "watch"))
    manager = start_operator(cluster, "apps", "default/operator")

    def pods(ns):
        return sorted(obj["metadata"]["name"] for obj in api.items("pods", ns))

    def scale(ns, replicas):
        api.patch("deployments.apps", ns, "web", spec={"replicas": replicas})

    # Both namespaces have a Deployment, and only the first opts in.
    for ns in (first, second):
        api.create("deployments.apps", ns, "web", spec={**deployment_spec(), "replicas": 10})
    api.label(first, apps="yes")
    original = eventually(lambda: len(names := pods(first)) == 10 and names)
    assert pods(second) == []

    # The first opts out, and the second opts in while the proxy is down.
    api.label(first, apps=None)
    becomes(lambda: api.items(f"rolebindings.{RBAC}", first), [])
    scale(first, 11)
    with cluster.stopped("proxy"):
        api.label(second, apps="yes")
    becomes(lambda: len(pods(second)), 10)
    assert pods(first) == original  # the manager has neither scaled up, nor replaced the Pods that it stopped seeing

    # The first opts in again.
    api.label(first, apps="yes")
    becomes(lambda: len(pods(first)), 11)
    assert set(original) < set(pods(first)) and manager.process.poll() is None
    cluster.kill("operator")


def test_kubectl_watches_all_namespaces_and_sees_the_scope(cluster, operator):
    ns = cluster.api.new_namespace()
    cluster.api.create("configmaps", ns, "watched")
    command = cluster._plane.binaries / "kubectl", "get", "configmaps", "-A", "-w", "--output-watch-events"
    kubeconfig = cluster._proxy_kubeconfig("apps", "default/operator")
    with cluster.running("kubectl", *command, KUBECONFIG=kubeconfig, KUBECACHEDIR=cluster._folder) as kubectl:

        def events():
            return [line.split()[0] for line in kubectl.stdout.read_text().splitlines() if "watched" in line]

        cluster.api.label(ns, apps="yes")
        becomes(events, ["ADDED"])
        cluster.api.label(ns, apps=None)
        becomes(events, ["ADDED", "DELETED"])
        assert SYSTEM_NS not in kubectl.stdout.read_text()


def test_the_kubeconfig_for_a_pod_names_the_service_and_the_pods_own_token(cluster):
    printed = yaml.safe_load(cluster.cli("kubeconfig", "--scope", "apps").stdout)
    assert printed["clusters"][0]["cluster"]["server"] == f"https://nsgate-proxy.{SYSTEM_NS}.svc:8443/scopes/apps"
    assert printed["users"][0]["user"] == {"tokenFile": "/var/run/secrets/kubernetes.io/serviceaccount/token"}
    assert 'did you mean "apps"?' in cluster.cli("kubeconfig", "--scope", "app").stderr


def test_at_the_root_the_scope_is_found_from_a_caller_that_views_just_one(cluster, operator):
    def at_root(token):
        client = cluster.behind_proxy(token)
        client.url = client.url.partition("/scopes/")[0]
        return client.send("GET", MAPS)

    member(cluster, "rooted")
    eventually(lambda: b'"rooted"' in at_root(operator.token).data)
    assert b"is no scope's viewer" in at_root(cluster.new_account("nobody").token).data
    assert at_root("made-up").status == 401
    with cluster.configured(CONFIG.replace("default/someone", "default/operator")):
        eventually(lambda: b"views 2 scopes; choose one by the path" in at_root(operator.token).data)


def test_the_ca_is_published_to_viewers_also_where_config_maps_are_tagged(cluster):
    def published():
        return (cluster.api.get("configmaps", "default", "nsgate-ca") or {}).get("data")

    _, ca_file, _ = cluster.service("proxy")
    own_cas = ca_file.read_text()
    cluster_ca = (cluster._folder / "ca.crt").read_text()
    wanted = {"ca.crt": own_cas, "with-cluster-ca.crt": own_cas + cluster_ca}
    becomes(published, wanted)
    cluster.api.patch("configmaps", "default", "nsgate-ca", data={"ca.crt": "edited", "with-cluster-ca.crt": None})
    becomes(published, wanted)


@pytest.mark.parametrize(
    "example",
    [*sorted(ROOT.glob("examples/operators/*.yaml")), ROOT / "examples/profiles/config.yaml"],
    ids=lambda file: file.stem,
)
def test_every_example_renders_and_applies(cluster, example):
    rendered = nsgate("manifests", "-f", example)
    assert rendered.stderr == ""
    manifests = list(yaml.safe_load_all(rendered.stdout))
    applied = cluster.kubectl("apply", "-f", "-", *validation_flags(manifests), input=rendered.stdout)
    assert "configmap/nsgate " in applied
