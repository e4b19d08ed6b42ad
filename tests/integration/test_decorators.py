"""Metacontroller's DecoratorControllers, run by the decorator on the real API server.

The fixture `stage` gives a test its own scope, decorator and namespace, and a hook whose answers the test sets. Unless
the test says otherwise, the namespace is the parent, and the hook asks for one ConfigMap, "a", with the data k=1.
"""

import threading
import time

import pytest
import yaml

from integration.decorating import EXAMPLE, Stage, config_map, config_of, manifest
from nsgate.core.kube.applying import only_if_unchanged
from support import RBAC, SYSTEM_NS, becomes, eventually, json_server, labels, path, unique

CONFIG = EXAMPLE / "config.yaml"
CONTROLLERS = ("garbagecollector", "namespace", "serviceaccount")
FLAGS = ("--enable-admission-plugins=OwnerReferencesPermissionEnforcement",)  # as on OpenShift
MARK = "metacontroller.k8s.io/decorator-controller"  # an attachment's annotation, which names its decorator


@pytest.fixture
def stage(cluster):
    stage = Stage(cluster)
    with json_server(stage.answer) as stage.url:
        yield stage


def test_in_place_repairs_edits_drops_old_fields_and_prunes(cluster, stage):
    stage.answers["sync"] = {"attachments": [config_map("a", k="1", old="1"), config_map("b", k="1")]}
    stage.start()
    becomes(stage.data, {"a": {"k": "1", "old": "1"}, "b": {"k": "1"}})
    cluster.api.patch("configmaps", stage.ns, "a", data={"k": "edited", "theirs": "1"})
    becomes(lambda: stage.data()["a"], {"k": "1", "old": "1", "theirs": "1"})
    stage.reply({"attachments": [config_map("a", k="2")]})
    becomes(stage.data, {"a": {"k": "2", "theirs": "1"}})
    request = stage.requests[-1][1]
    assert (request["controller"]["metadata"], request["finalizing"]) == ({"name": stage.name}, False)
    assert f"{stage.ns}/a" in request["attachments"]["ConfigMap.v1"]


@pytest.mark.parametrize("method", ["InPlace", "Recreate"])
def test_a_key_that_a_secrets_string_data_has_dropped_is_removed(cluster, stage, method):
    def reply(**keys):
        return {"attachments": [{"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s"}, "stringData": keys}]}

    def data():
        return (cluster.api.get("secrets", stage.ns, "s") or {}).get("data")

    stage.answers["sync"] = reply(old="1", kept="2")
    stage.start(attachments=[{"apiVersion": "v1", "resource": "secrets", "updateStrategy": {"method": method}}])
    becomes(data, {"old": "MQ==", "kept": "Mg=="})
    stage.reply(reply(kept="2"))
    becomes(data, {"kept": "Mg=="}, 20)


def test_recreate_replaces_an_immutable_object_but_not_by_an_invalid_one(cluster, stage):
    stage.answers["sync"] = {"attachments": [{**config_map("a", k="1"), "immutable": True}]}
    stage.start(method="Recreate")
    becomes(stage.data, {"a": {"k": "1"}})
    stage.reply({"attachments": [config_map("a", **{"not a key": "2"})]})
    stage.event("cannot apply configmaps")
    assert stage.data() == {"a": {"k": "1"}}
    stage.reply({"attachments": [config_map("a", k="2")]})
    becomes(stage.data, {"a": {"k": "2"}})


def test_a_bad_reply_changes_nothing(cluster, stage):
    stage.start(hook={"version": "v2"})
    becomes(stage.data, {"a": {"k": "1"}})
    cluster.api.create("configmaps", stage.ns, "theirs", data={"k": "theirs"})
    elsewhere = {**config_map("a"), "metadata": {"name": "a", "namespace": "default"}}
    for answer, message in [
        ((500, {}), "it answered 500"),
        (lambda _: time.sleep(3) or {}, "no reply in 2 s"),
        (b"<html>", "not JSON"),
        (b"null", "wrong shape"),
        (b"{}" + b" " * (17 << 20), "over the limit of 16 MiB"),
        ({"atachments": []}, 'unknown field "atachments"'),
        (b'{"attachments": [], "attachments": []}', "repeats a field"),
        ({"children": []}, 'answers with "attachments"'),
        ({"attachments": [{**config_map("a"), "kind": "Secret"}]}, "does not declare"),
        ({"attachments": [elsewhere]}, "not in its parent's"),
        ({"attachments": [config_map("../a")]}, "no valid metadata.name"),
        ({"attachments": [config_map("a", k="1"), config_map("theirs")]}, "is someone else's"),
    ]:
        stage.reply(answer)
        stage.event(message)
        assert stage.data() == {"a": {"k": "1"}, "theirs": {"k": "theirs"}}
    assert cluster.api.get("configmaps", "default", "a") is None


def test_an_object_that_appears_while_the_hook_thinks_is_not_taken_over(cluster):
    """The decorator creates by an apply with a precondition, which the API server must refuse if the object exists."""
    ns = cluster.api.new_namespace()
    cluster.api.create("configmaps", ns, "a", data={"k": "theirs"})
    body = only_if_unchanged(config_map("a", k="ours"), None)
    target = path("configmaps", ns, "a") + "?fieldManager=nsgate-decorator&force=true"
    assert cluster.api.send("PATCH", target, body, Content_Type="application/apply-patch+yaml").status == 409


def test_retry_after_holds_even_against_new_events(stage):
    times = []

    def too_many_requests(_request):
        times.append(time.monotonic())
        return 429, {}, {"Retry-After": "2"}

    def is_called_again():
        stage.reply(too_many_requests)  # this also changes the parent, which is a new event
        return len(times) >= 2

    stage.answers["sync"] = too_many_requests
    stage.start()
    eventually(is_called_again)
    assert times[1] - times[0] >= 2


def test_a_hanging_hook_delays_no_other_decorator(cluster, stage):
    relent = threading.Event()
    stage.answers["hang"] = lambda _: relent.wait(100) and {}
    hanging = manifest("hanging", stage.url)
    hanging["spec"]["hooks"]["sync"]["webhook"] = {"url": f"{stage.url}/hang", "timeout": "5m"}
    cluster.apply(config_of(stage.name, {"controller": hanging}, {"controller": manifest(stage.name, stage.url)}))
    for _ in range(10):
        cluster.api.new_namespace(**{stage.name: "true"})
    eventually(lambda: sum(hook == "hang" for hook, _ in stage.requests) == 8)  # all its workers
    cluster.api.label(stage.ns, **{stage.name: "true"})
    becomes(stage.data, {"a": {"k": "1"}})
    relent.set()


def test_a_parent_is_written_only_as_configured_and_membership_never(cluster, stage):
    stage.answers["sync"] = {"labels": {"ready": "yes", stage.name: None}, "annotations": {"note": "x"}}
    stage.start()
    stage.event("add labels to the decorator's writeParent")
    decorator = cluster.client_for(f"{SYSTEM_NS}/nsgate-decorator")
    assert not decorator.may("patch", "namespaces", stage.ns, stage.ns)

    stage.start({"writeParent": ["labels"]})
    eventually(lambda: "ready" in stage.meta()["labels"])
    stage.event("decides membership")
    assert (stage.meta()["labels"][stage.name], stage.meta().get("annotations")) == ("true", None)
    leave = {"metadata": {"labels": {stage.name: None}}}
    refused = decorator.send("PATCH", path("namespaces", None, stage.ns), leave)
    assert "a label that a scope selects" in refused.json()["message"]
    assert not decorator.may("patch", "namespaces", "default", "default")


@pytest.mark.parametrize("way", ["opt-out", "deletion"])
def test_the_grant_outlasts_a_finalize_hook(cluster, stage, way):
    stage.answers["finalize"] = {"attachments": [config_map("a", k="1")]}
    stage.start(hooks=("sync", "finalize"))
    becomes(stage.data, {"a": {"k": "1"}})
    if way == "opt-out":
        cluster.api.label(stage.ns, **{stage.name: None})
    else:
        cluster.api.delete("namespaces", None, stage.ns)
    eventually(lambda: any(hook == "finalize" and request["finalizing"] for hook, request in stage.requests))
    eventually(lambda: (entry := cluster.status().draining(stage.name).get(stage.ns)) and entry.waiting_for)
    stage.answers["finalize"] = {"finalized": True}
    stage.reply({})
    becomes(lambda: (stage.data(), cluster.api.items(f"rolebindings.{RBAC}", stage.ns)), ({}, []))
    becomes(lambda: (cluster.api.get("namespaces", None, stage.ns) or {}).get("metadata", {}).get("finalizers"), None)


def test_on_leave_delete_cleans_up_after_an_opt_out_that_it_slept_through(cluster, stage):
    stage.start({"onLeave": "delete"})
    becomes(stage.data, {"a": {"k": "1"}})
    with cluster.stopped("decorator"):
        cluster.api.label(stage.ns, **{stage.name: None})
    becomes(lambda: (stage.data(), cluster.api.items(f"rolebindings.{RBAC}", stage.ns)), ({}, []))


def test_release_frees_a_parent_whose_finalize_hook_is_down(cluster, stage):
    stage.answers["finalize"] = (500, {})
    stage.start(hooks=("sync", "finalize"))
    eventually(lambda: stage.data() and stage.meta().get("finalizers"))
    assert "wait for" in cluster.cli("plan", "--label", f"{stage.ns}:{stage.name}-").stdout
    cluster.api.label(stage.ns, **{stage.name: None})
    stage.event("the finalize hook failed")
    assert (cluster.cli("release", stage.name, stage.ns).stderr, stage.meta().get("finalizers")) == ("", None)


def test_a_sync_hook_is_never_shown_a_namespace_that_has_left(cluster, stage):
    stage.start()
    for _ in range(25):
        seen = len(stage.requests)
        cluster.api.label(stage.ns, **{stage.name: None})
        cluster.api.label(stage.ns, **{stage.name: "true"})
        eventually(lambda seen=seen: len(stage.requests) > seen)
    assert all(stage.name in labels(request["object"]) for _, request in stage.requests)


def test_prune_releases_the_parents_of_a_removed_decorator(cluster, stage):
    stage.start(hooks=("sync", "finalize"))
    eventually(lambda: stage.data() and stage.meta().get("finalizers"))
    cluster.apply(CONFIG)
    done = cluster.cli("prune", "--yes")
    assert (done.stderr, stage.meta().get("finalizers"), stage.data()) == ("", None, {"a": {"k": "1"}})


def test_an_object_can_be_a_parent_with_selectors_status_and_related_objects(cluster, stage):
    api = cluster.api
    widgets = cluster.install_crd("Widget")
    fixed = api.new_namespace()
    api.create("configmaps", fixed, "defaults", data={"k": "1"})
    rule = {"apiVersion": "v1", "resource": "configmaps", "namespace": fixed, "names": ["defaults"]}
    stage.answers["customize"] = {"relatedResources": [rule]}

    def copy_the_defaults(request):
        defaults = request["related"]["ConfigMap.v1"][f"{fixed}/defaults"]["data"]
        return {
            "attachments": [config_map(request["object"]["metadata"]["name"], **defaults)],
            "status": {"seen": list(request["attachments"]["ConfigMap.v1"])},
        }

    stage.answers["sync"] = copy_the_defaults
    parents = [
        {
            "apiVersion": "example.com/v1",
            "resource": "widgets",
            "annotationSelector": {"matchAnnotations": {"wanted": "yes please"}},
        }
    ]
    entry = {"writeParent": ["status"], "related": [f"{fixed}/configmaps"]}
    stage.start(entry, {"resources": [widgets]}, hooks=("sync", "customize"), resources=parents)
    for name, note in (("chosen", "yes please"), ("other", "no")):
        api.create(
            widgets, stage.ns, name, meta={"annotations": {"wanted": note}}, apiVersion="example.com/v1", kind="Widget"
        )
    becomes(lambda: api.get(widgets, stage.ns, "chosen").get("status"), {"seen": ["chosen"]})
    api.patch("configmaps", fixed, "defaults", data={"k": "2"})
    becomes(stage.data, {"chosen": {"k": "2"}})


def test_a_kind_whose_crd_is_absent_is_sent_empty_and_picked_up_later(cluster, stage):
    stage.answers["sync"] = {
        "attachments": [{"apiVersion": "example.com/v1", "kind": "LateThing", "metadata": {"name": "t"}}]
    }
    stage.start({"kinds": ["LateThing"]}, attachments=[{"apiVersion": "example.com/v1", "resource": "latethings"}])
    stage.event("waits for its CRD")
    assert stage.requests[0][1]["attachments"] == {"LateThing.example.com/v1": {}}
    things = cluster.install_crd("LateThing")
    eventually(lambda: cluster.api.get(things, stage.ns, "t"))


def test_a_dry_run_of_a_python_hook_shows_the_diff_and_keeps_what_metacontroller_made(cluster):
    api = cluster.api
    scope = unique("python")
    controller = yaml.safe_load((EXAMPLE / "decorator.yaml").read_text())
    controller["spec"]["hooks"]["sync"] = {"python": "sync"}
    cluster.stop("decorator")
    cluster.apply(config_of(scope, {"controller": controller}))

    # Metacontroller has left a Service that the hook still asks for, and a Secret that it does not.
    ns = api.new_namespace(**{scope: "true", "example.com/profile": "true"})
    owner = {"apiVersion": "v1", "kind": "Namespace", "name": ns, "controller": True, "blockOwnerDeletion": True}
    marks = {
        "ownerReferences": [{**owner, "uid": api.get("namespaces", None, ns)["metadata"]["uid"]}],
        "annotations": {MARK: "profiles"},
    }
    service = api.create(
        "services", ns, "viewer", meta=marks, spec={"selector": {"app": "viewer"}, "ports": [{"port": 80}]}
    )
    api.create("secrets", ns, "stale", meta=marks, stringData={"k": "hunter2"})

    done = cluster.cli("decorator", "--dry-run", "-n", SYSTEM_NS, "--hooks", EXAMPLE / "hook.py")
    assert [line for line in done.stdout.splitlines() if line.startswith("#")] == [
        f"# create secrets {ns}/storage",
        f"# create configmaps {ns}/settings",
        f"# create deployments.apps {ns}/viewer",
        f"# delete secrets {ns}/stale",
        "# 4 changes",
    ], done.stderr
    assert f"+  prefix: artifacts/{ns}" in done.stdout and "key: (hidden, new)" in done.stdout
    assert "aHVudGVyMg" not in done.stdout  # "hunter2" in base64
    assert api.items("configmaps", ns) == []

    cluster.start("decorator", f"--hooks={EXAMPLE / 'hook.py'}")
    becomes(lambda: [obj["metadata"]["name"] for obj in api.items("secrets", ns)], ["storage"])
    assert api.get("services", ns, "viewer") == service and labels(service) == {}


def test_a_dry_run_goes_on_after_a_parent_whose_hook_fails(cluster, stage):
    other = cluster.api.new_namespace("zz", **{stage.name: "true"})
    good = stage.answers["sync"]
    stage.answers["sync"] = lambda request: good if request["object"]["metadata"]["name"] == other else (500, {})
    with cluster.stopped("decorator"):
        stage.start()
        done = cluster.cli("decorator", "--dry-run", "-n", SYSTEM_NS)
    assert f"# create configmaps {other}/a" in done.stdout
    assert done.returncode == 1 and stage.ns in done.stderr


def test_in_place_corrects_a_list_entry_whose_key_was_edited(cluster, stage):
    spec = {"ports": [{"name": "http", "port": 80}], "selector": {"a": "b"}}
    stage.answers["sync"] = {
        "attachments": [{"apiVersion": "v1", "kind": "Service", "metadata": {"name": "s"}, "spec": spec}]
    }
    stage.start(attachments=[{"apiVersion": "v1", "resource": "services", "updateStrategy": {"method": "InPlace"}}])
    before = eventually(lambda: cluster.api.get("services", stage.ns, "s"))
    cluster.api.patch(
        "services", stage.ns, "s", spec={"ports": [{"name": "http", "port": 81}], "sessionAffinity": "ClientIP"}
    )
    becomes(lambda: cluster.api.get("services", stage.ns, "s")["spec"]["ports"], before["spec"]["ports"])
    assert cluster.api.get("services", stage.ns, "s")["spec"]["sessionAffinity"] == "ClientIP"


def test_a_role_binding_is_attached_for_a_role_that_the_config_lets_it_bind(cluster, stage):
    def binding(role):
        reference = {"apiGroup": RBAC, "kind": "ClusterRole", "name": role}
        return {"apiVersion": f"{RBAC}/v1", "kind": "RoleBinding", "metadata": {"name": role}, "roleRef": reference}

    stage.answers["sync"] = {"attachments": [binding("system:node"), binding("cluster-admin")]}
    stage.start({"bind": ["system:node"]}, attachments=[{"apiVersion": f"{RBAC}/v1", "resource": "rolebindings"}])
    eventually(lambda: cluster.api.get(f"rolebindings.{RBAC}", stage.ns, "system:node"))
    stage.event("cluster-admin: it gives rights that the decorator lacks; list the role under bind")


def test_restored_attachments_are_taken_back_by_their_mark_and_others_are_reported(cluster, stage):
    uid = cluster.api.create("configmaps", stage.ns, "a", meta={"annotations": {MARK: stage.name}})["metadata"]["uid"]
    cluster.api.create("configmaps", stage.ns, "b", meta={"annotations": {MARK: "another"}})
    stage.answers["sync"] = {"attachments": [config_map("a", k="1"), config_map("b", k="1")]}
    stage.start()
    becomes(stage.data, {"a": {"k": "1"}, "b": None})
    meta = cluster.api.get("configmaps", stage.ns, "a")["metadata"]
    assert (meta["uid"], meta["ownerReferences"][0]["name"]) == (uid, stage.ns)
    assert [*stage.requests[0][1]["attachments"]["ConfigMap.v1"]] == [f"{stage.ns}/a"]
    eventually(lambda: f"configmaps {stage.ns}/b exists and is someone else's" in cluster.cli("status").stdout)
