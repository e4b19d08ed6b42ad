"""The proxy tells an operator nothing false about opt-outs, errors, or the order of resource versions.

The proxy serves the scope "apps" by merging one watch for each member, and the scope "tags" by one watch of the tag.
A test that is marked BOTH_WAYS runs in each scope. Widgets are the operator's own custom kind.
"""

import gzip
import json
import threading
from contextlib import contextmanager

import pytest

from informer import Informer, events, in_members, join, key, new_viewer, pod_token, write
from support import RBAC, becomes, eventually, in_parallel, path, unique

CONFIG = """
version: 1
scopes:
  - name: apps
    namespaces: {selector: apps=yes}
    watch: namespaced
    resources: [secrets, configmaps, widgets.example.com]
    grants: [{clusterRole: operator, serviceAccount: default/operator}]
    viewers: [default/operator]
  - name: tags
    namespaces: {selector: tags=yes}
    resources: [configmaps, widgets.example.com]
    grants: [{clusterRole: operator, serviceAccount: default/operator}]
    viewers: [default/operator]
"""
WITHOUT = ("controller",)
CONTROLLERS = ("serviceaccount",)
TIMINGS = {"nsgate.core.model.clean_up:QUIET_SECONDS": 2}  # test_leaving.py tests the real timing
WIDGETS = "widgets.example.com"
CRDS = "customresourcedefinitions.apiextensions.k8s.io"
SECRETS = path("secrets")
BOTH_WAYS = pytest.mark.parametrize("scope", ["apps", "tags"], ids=["merged", "tagged"])


@pytest.fixture(scope="module")
def direct(cluster):
    cluster.install_crd("Widget")
    return new_viewer(cluster, ["secrets", "configmaps", "widgets", "gadgets", "oldies"])


@pytest.fixture
def token(cluster, direct):
    return pod_token(cluster, unique("pod"))


@pytest.fixture
def operator(cluster, token):
    return cluster.behind_proxy(token)


def add_widget(cluster, namespace, name="w", **options):
    return cluster.api.create(WIDGETS, namespace, name, apiVersion="example.com/v1", kind="Widget", **options)


def sent(informer, namespace):
    """Returns the types of the events that the informer has received for a namespace."""
    return [what for what, name, _ in informer.log if name == namespace]


@contextmanager
def reconciling(informer, namespace, reconcile):
    """Calls `reconcile` once, as soon as the informer has an object of the namespace. Yields a list for the result."""
    results, stop = [], threading.Event()

    def run():
        while not stop.wait(0.002):
            if any(name == namespace for name, _ in list(informer.cache)):
                results.append(reconcile())
                return

    thread = threading.Thread(target=run)
    thread.start()
    try:
        yield results
    finally:
        stop.set()
        thread.join()


@BOTH_WAYS
def test_an_opt_out_reports_no_deletion_of_a_custom_object_that_lives(cluster, direct, token, scope):
    namespace = join(cluster, direct, label=scope)
    with Informer(cluster.behind_proxy(token, scope), WIDGETS) as widgets:
        add_widget(cluster, namespace)
        cluster.api.label(namespace, **{scope: None})
        eventually(lambda: (entry := cluster.status().draining(scope).get(namespace)) and entry.waiting_for)
        cluster.api.patch(WIDGETS, namespace, "w", spec={"still": "served"})
        becomes(lambda: widgets.cache.get((namespace, "w"), {}).get("spec"), {"still": "served"})
        assert "DELETED" not in sent(widgets, namespace)
        cluster.api.delete(WIDGETS, namespace, "w")
        becomes(lambda: direct.may("list", "secrets", namespace), False)
        assert (sent(widgets, namespace).count("DELETED"), widgets.lists) == (1, 1)


def test_a_custom_object_that_loses_its_tag_while_the_webhook_is_down_is_not_deleted(cluster, direct, token):
    namespace = join(cluster, direct, label="tags")
    with Informer(cluster.behind_proxy(token, "tags"), WIDGETS) as widgets:
        add_widget(cluster, namespace)
        eventually(lambda: sent(widgets, namespace))
        with cluster.stopped("webhook"):
            cluster.api.patch(WIDGETS, namespace, "w", metadata={"labels": None})
            becomes(lambda: sent(widgets, namespace), ["ADDED", "MODIFIED"])


def test_a_custom_kind_that_the_config_forgot_does_not_vanish_and_is_a_problem(cluster, direct, operator):
    def problems():
        report = json.loads(cluster.cli("status", "-o", "json").stdout)
        return " ".join(entry["problem"] for entry in report["problems"])

    namespace = join(cluster, direct)
    gadgets = cluster.install_crd("Gadget")
    cluster.api.create(gadgets, namespace, "g", apiVersion="example.com/v1", kind="Gadget")
    with Informer(operator, gadgets) as informer:
        eventually(lambda: f"watches {gadgets}, for which no drain waits" in problems())
        cluster.api.label(namespace, apps=None)
        becomes(lambda: direct.may("list", "secrets", namespace), False)
        assert (informer.log, operator.send("GET", path(gadgets)).status) == ([], 503)
        join(cluster, direct, namespace)
        becomes(lambda: operator.send("GET", path(gadgets)).status, 200)


def test_a_list_whose_pages_come_from_two_proxies_loses_no_namespace(cluster, direct, operator):
    target = f"{SECRETS}?labelSelector=paged"
    member = join(cluster, direct)
    late = cluster.api.new_namespace("zz")  # sorts after the member, so it belongs on the second page
    for namespace, name in ((member, "a"), (member, "b"), (late, "z")):
        cluster.api.create("secrets", namespace, name, {"paged": ""})

    # With no keeper, the late member gets no grant, so the second page leaves it out.
    with cluster.second_proxy() as (_, at_second), cluster.stopped("keeper"):
        cluster.api.label(late, apps="yes")
        for client in (operator, at_second(operator)):
            eventually(lambda client=client: late in str(client.items("namespaces")))
        first = operator.call("GET", f"{target}&limit=1")["metadata"]
        assert len(at_second(operator).call("GET", f"{target}&continue={first['continue']}")["items"]) == 1

    # The watch that follows the list must then send that member's object.
    with operator.stream(f"{target}&watch=1&resourceVersion={first['resourceVersion']}") as reply:
        assert key(next(events(reply))["object"]) == (late, "z")


def test_a_member_that_has_lost_its_grant_fails_the_list_and_one_that_never_had_it_does_not(cluster, direct, operator):
    namespace = join(cluster, direct)
    with cluster.stopped("keeper"):
        # This member has never had its grant.
        cluster.api.new_namespace(apps="yes")
        assert operator.send("GET", SECRETS).status == 200

        # The older member loses its grant.
        grant = f"rolebindings.{RBAC}", namespace, "nsgate:apps:operator:default:operator"
        cluster.api.patch(*grant, metadata={"finalizers": None})
        cluster.api.delete(*grant)
        becomes(lambda: direct.may("list", "secrets", namespace), False)
        cluster.restart("proxy")  # the restarted proxy knows only what the keeper has recorded
        refused = operator.send("GET", SECRETS)
        assert refused.status == 503 and namespace in refused.json()["message"]
        streaming = "watch=1&sendInitialEvents=true&resourceVersionMatch=NotOlderThan&allowWatchBookmarks=true"
        with operator.stream(f"{SECRETS}?{streaming}") as reply:
            assert [event["type"] for event in events(reply) if event["type"] != "ADDED"] == ["ERROR"]
    becomes(lambda: operator.send("GET", SECRETS).status, 200)


def test_a_deleted_event_at_an_opt_out_carries_the_whole_object(cluster, direct, operator):
    namespace = join(cluster, direct)
    owner = {"apiVersion": "v1", "kind": "Pod", "name": "p", "uid": "1"}
    with Informer(operator, "configmaps") as maps:
        made = cluster.api.create("configmaps", namespace, "c", meta={"ownerReferences": [owner]}, data={"k": "v"})
        eventually(lambda: sent(maps, namespace))
        cluster.api.label(namespace, apps=None)
        becomes(lambda: [obj for what, obj in maps.history if what == "DELETED"], [made])


@BOTH_WAYS
def test_an_opt_in_shows_the_operators_own_kind_last_and_refuses_no_write(cluster, direct, token, scope):
    operator = cluster.behind_proxy(token, scope)
    with Informer(operator, WIDGETS) as widgets, Informer(operator, "configmaps") as maps:
        for _ in range(3):
            namespace = cluster.api.new_namespace()
            add_widget(cluster, namespace)
            in_parallel(lambda name, namespace=namespace: cluster.api.create("configmaps", namespace, name), "abcdefgh")

            def reconcile(namespace=namespace):
                return len(sent(maps, namespace)), write(operator, namespace, "secrets").status

            with reconciling(widgets, namespace, reconcile) as results:
                cluster.api.label(namespace, **{scope: "yes"})
                assert eventually(lambda results=results: results) == [(8, 201)]


def test_custom_objects_that_are_children_of_others_are_all_there_when_writes_first_pass(cluster, direct, operator):
    namespace = cluster.api.new_namespace()
    owner = {"apiVersion": "example.com/v1", "kind": "Gadget", "name": "g", "uid": "1"}
    in_parallel(lambda name: add_widget(cluster, namespace, name, meta={"ownerReferences": [owner]}), "abcdefgh")
    with Informer(operator, WIDGETS) as widgets:
        cluster.api.label(namespace, apps="yes")
        seen = []  # before each attempt to write, how many Widgets had arrived
        while not seen or write(operator, namespace, "secrets").status != 201:
            seen.append(len(sent(widgets, namespace)))
        assert seen[-1] == 8


@BOTH_WAYS
def test_a_fence_that_has_refused_a_write_shows_the_namespace_anew_when_it_lifts(cluster, direct, token, scope):
    operator = cluster.behind_proxy(token, scope)
    namespace = cluster.api.new_namespace()
    cluster.api.create("configmaps", namespace, "c")
    with Informer(operator, "configmaps") as maps, Informer(operator, WIDGETS):
        with cluster.stopped("keeper"):
            cluster.api.label(namespace, **{scope: "yes"})
            eventually(lambda: "your watch" in write(operator, namespace, "secrets").json()["message"])
        becomes(lambda: sent(maps, namespace), ["ADDED", "MODIFIED"])
        becomes(lambda: write(operator, namespace, "secrets").status, 201)


def test_no_event_overtakes_an_own_write_and_the_last_version_ends_highest(cluster, direct, operator):
    spaces = [join(cluster, direct) for _ in range(8)]

    def write_many(namespace):
        operator.create("secrets", namespace, "s")
        patches = (operator.patch("secrets", namespace, "s", stringData={"k": str(count)}) for count in range(30))
        return [int(obj["metadata"]["resourceVersion"]) for obj in patches]

    def versions():
        return [int(obj["metadata"]["resourceVersion"]) for _, obj in list(secrets.history)]

    with Informer(operator, "secrets") as secrets:
        # No event with a higher version arrives before the event of one of the operator's own writes.
        own = {version for written in in_parallel(write_many, spaces) for version in written}
        eventually(lambda: own <= {*versions()})
        received = versions()
        assert [version for version in own if max(received[: received.index(version)]) > version] == []

        # Others' writes may arrive in any order, but the last version that is sent must be the highest.
        in_parallel(lambda name: cluster.api.patch("secrets", name, "s", stringData={"k": "x"}), spaces)
        secrets.agrees(lambda: in_members(cluster, "secrets"))
        eventually(lambda: (received := versions())[-1] == max(received))


@pytest.mark.parametrize("resume", ["", "&resourceVersion=5"])
@BOTH_WAYS
def test_a_watch_with_a_bad_selector_gets_400_and_fences_nothing(cluster, direct, token, scope, resume):
    operator = cluster.behind_proxy(token, scope)
    join(cluster, direct, label=scope)
    with Informer(operator, "configmaps"):
        refused = operator.send("GET", f"{path('configmaps')}?watch=1&fieldSelector=spec.colour%3Dred{resume}")
        assert refused.status == 400 and "spec.colour" in refused.json()["message"]
        namespace = join(cluster, direct, label=scope)
        becomes(lambda: write(operator, namespace, "secrets").status, 201, seconds=9)


@pytest.mark.parametrize(
    "query",
    [
        "limit=abc",
        "limit=-1",
        "watch=1&timeoutSeconds=soon",
        "resourceVersion=99999999",
        "resourceVersionMatch=Exact",
        "resourceVersion=0&resourceVersionMatch=Exact",
        "resourceVersion=1&resourceVersionMatch=Roughly",
        "resourceVersion=1&resourceVersionMatch=NotOlderThan",
        "sendInitialEvents=true",
        "watch=1&sendInitialEvents=true",
        "watch=1&resourceVersionMatch=NotOlderThan",
    ],
)
def test_options_get_the_status_that_the_api_server_gives(cluster, operator, query):
    ours, theirs = (client.send("GET", f"{SECRETS}?{query}") for client in (operator, cluster.api))
    assert (ours.status, ours.json().get("reason")) == (theirs.status, theirs.json().get("reason"))


@BOTH_WAYS
def test_the_older_spellings_of_a_list_and_a_watch_show_the_scope(cluster, direct, token, scope):
    operator = cluster.behind_proxy(token, scope)
    namespace = join(cluster, direct, label=scope)
    for name in (namespace, cluster.api.new_namespace()):
        cluster.api.create("configmaps", name, "spelt", {scope: ""})
    only = f"?labelSelector={scope}"
    becomes(lambda: list(map(key, operator.call("GET", f"/api/v1/configmaps/{only}")["items"])), [(namespace, "spelt")])
    with operator.stream(f"/api/v1/watch/configmaps{only}&timeoutSeconds=1") as reply:
        assert [key(event["object"]) for event in events(reply)] == [(namespace, "spelt")]


def test_a_merged_list_keeps_its_list_kind_its_warnings_and_gzip(cluster, direct, operator):
    namespace = join(cluster, direct)
    oldies = cluster.install_crd("Oldie")
    [version] = cluster.api.get(CRDS, None, oldies)["spec"]["versions"]
    versions = [{**version, "deprecated": True, "deprecationWarning": "use newies"}]
    cluster.api.patch(CRDS, None, oldies, spec={"names": {"listKind": "Heap"}, "versions": versions})
    becomes(lambda: cluster.api.call("GET", path(oldies))["kind"], "Heap")
    cluster.api.create(oldies, namespace, "big", apiVersion="example.com/v1", kind="Oldie", spec="x" * 600_000)
    headers = {"Authorization": f"Bearer {operator.token}", "Accept-Encoding": "gzip"}
    reply = operator._pool.request("GET", operator.url + path(oldies), headers=headers, decode_content=False)
    listed = json.loads(gzip.decompress(reply.data))
    assert (listed["kind"], len(listed["items"]), reply.headers["Warning"]) == ("Heap", 1, '299 - "use newies"')


def test_an_unlisted_kind_is_merged_whichever_one_member_allows_it(cluster, direct, operator):
    last = max(join(cluster, direct) for _ in range(6))
    cluster.api.create("limitranges", last, "l")
    cluster.kubectl("create", "role", "limits", "-n", last, "--verb=list", "--resource=limitranges")
    cluster.kubectl("create", "rolebinding", "limits", "-n", last, "--role=limits", "--serviceaccount=default:operator")
    eventually(lambda: direct.may("list", "limitranges", last))
    assert list(map(key, operator.items("limitranges"))) == [(last, "l")]
    cluster.api.delete(f"rolebindings.{RBAC}", last, "limits")
    becomes(lambda: operator.send("GET", path("limitranges")).status, 403)


def test_a_kind_that_is_given_the_tag_is_not_listed_without_its_objects_meanwhile(cluster, direct, operator):
    namespace = join(cluster, direct)
    cluster.api.create("configmaps", namespace, "kept")
    by_tag = CONFIG.replace("[secrets, configmaps,", "[secrets, {name: configmaps, watch: tagged},")
    with cluster.stopped("keeper"):
        cluster.apply(by_tag)
        eventually(
            lambda: "given the scope's tag" in operator.send("GET", path("configmaps")).json().get("message", "")
        )
        cluster.restart("proxy")  # the restarted proxy has not seen the config change
        assert operator.send("GET", path("configmaps")).status == 503
    first = eventually(lambda: operator.send("GET", path("configmaps")).json().get("items"))
    assert (namespace, "kept") in map(key, first)
