"""Tags and grants have no side effects, even when another controller copies or restores them.

Controllers copy labels into selectors, and RoleBindings into other namespaces. The tests play those controllers.
"""

import json

import pytest

from support import RBAC, becomes, deployment_spec, eventually, labels, path, pod_spec, unique

CONFIG = """
version: 1
scopes:
  - name: a
    namespaces: {selector: a=yes}
    resources: [jobs.batch, cronjobs.batch, replicationcontrollers, services, pods, deployments.apps, configmaps]
    failurePolicy: Fail
    grants: [{clusterRole: view, serviceAccount: default/default}]
"""
WITHOUT = ("controller",)
CONTROLLERS = ("namespace", "serviceaccount")
TAG = {"scope.nsgate.dev/a": "true"}
BINDINGS = f"rolebindings.{RBAC}"


def member(cluster):
    """Returns a new member, once it has its grant and its default ServiceAccount, and new objects there are tagged."""
    ns = cluster.api.new_namespace(a="yes")
    eventually(
        lambda: labels(cluster.api.create("configmaps", ns, unique("probe"))) and cluster.api.items(BINDINGS, ns)
    )
    eventually(lambda: cluster.api.get("serviceaccounts", ns, "default"))
    return ns


def template(given=None):
    return {"metadata": {"labels": given}, "spec": {**pod_spec(), "restartPolicy": "Never"}}


def reasons(cluster, ns):
    return [event["reason"] for event in cluster.api.items("events", ns)]


@pytest.fixture(scope="module")
def spaces(cluster):
    """A member, and a namespace that is no member."""
    return member(cluster), cluster.api.new_namespace()


@pytest.mark.parametrize(
    ("resource", "own", "spec"),
    [
        ("jobs.batch", None, {"template": template()}),
        ("jobs.batch", None, {"template": template({"app": "x"})}),
        ("jobs.batch", {"app": "x"}, {"template": template({"app": "x"})}),
        ("jobs.batch", {"own": "y"}, {"template": template({"app": "x"})}),
        (
            "jobs.batch",
            None,
            {"template": template({"k": "v"}), "manualSelector": True, "selector": {"matchLabels": {"k": "v"}}},
        ),
        (
            "cronjobs.batch",
            None,
            {"schedule": "0 0 1 1 *", "jobTemplate": {"spec": {"template": template({"k": "v"})}}},
        ),
        ("replicationcontrollers", None, {"replicas": 0, "template": deployment_spec()["template"]}),
        ("deployments.apps", None, deployment_spec()),
        ("services", None, {"clusterIP": "None", "selector": {"app": "x"}}),
    ],
)
def test_an_object_is_what_it_would_be_without_nsgate_and_has_the_tag(cluster, spaces, resource, own, spec):
    def stored(ns):
        obj = cluster.api.get(resource, ns, name)
        return json.loads(json.dumps([labels(obj), obj["spec"]]).replace(obj["metadata"]["uid"], "UID"))

    name = unique("o")
    for ns in spaces:
        cluster.api.create(resource, ns, name, own, spec=spec)
    plain, plain_spec = stored(spaces[1])
    becomes(lambda: stored(spaces[0]), [{**plain, **TAG}, plain_spec])


@pytest.mark.parametrize("resource", ["deployments.apps", "statefulsets.apps", "daemonsets.apps", "replicasets.apps"])
def test_a_tag_that_a_controller_copies_stays_out_of_a_selector(cluster, spaces, resource):
    def spec(given):
        return {"selector": {"matchLabels": given}, "template": {"metadata": {"labels": given}, "spec": pod_spec()}}

    target = path(resource, spaces[0])
    copied = {"app": "x", **TAG}
    reply = cluster.api.send("POST", target, {"metadata": {"name": "child"}, "spec": spec(copied)})
    assert reply.json()["spec"]["selector"] == {"matchLabels": {"app": "x"}} and "selector" in reply.headers["Warning"]
    for given in (copied, {"app": "x"}):  # as its controller writes it before opt-out, and after
        cluster.api.call("PUT", f"{target}/child", {"metadata": {"name": "child"}, "spec": spec(given)})


def test_status_names_what_selects_by_the_tag(cluster, spaces):
    spec = {
        "replicas": 0,
        "selector": {"matchLabels": TAG},
        "template": {"metadata": {"labels": TAG}, "spec": pod_spec()},
    }
    cluster.api.create("deployments.apps", spaces[0], "only", spec=spec)
    cluster.api.create("services", spaces[0], "front", spec={"clusterIP": "None", "selector": TAG})
    said = cluster.cli("status").stdout
    assert f"Deployment {spaces[0]}/only selects by the tag" in said and "--cascade=orphan" in said
    assert f"Service {spaces[0]}/front selects by the tag" in said


def test_a_copy_of_a_grant_is_left_alone_and_holds_up_no_deletion(cluster, spaces):
    [ours] = cluster.api.items(BINDINGS, spaces[0])
    child = cluster.api.new_namespace()
    meta = {key: ours["metadata"][key] for key in ("name", "labels", "finalizers")}
    copy = cluster.api.call("POST", path(BINDINGS, child), {**ours, "metadata": meta})
    becomes(lambda: reasons(cluster, child), ["CopiedGrant"])

    # An opt-in and an opt-out each add an Event, and neither touches the copy.
    for value, count in (("yes", 2), (None, 3)):
        cluster.api.label(child, a=value)
        becomes(lambda: len(reasons(cluster, child)), count)
    assert f"{child}/{meta['name']}" in cluster.cli("status").stdout
    assert cluster.api.items(BINDINGS, child)[0]["metadata"]["resourceVersion"] == copy["metadata"]["resourceVersion"]
    cluster.api.delete("namespaces", None, child)
    becomes(lambda: cluster.api.get("namespaces", None, child), None)


@pytest.mark.parametrize("over", ["a grant", "a tag"])
def test_the_keeper_backs_off_from_a_fight_and_says_so(cluster, spaces, over):
    [ours] = cluster.api.items(BINDINGS, spaces[0])
    name = ours["metadata"]["name"]
    ns = cluster.api.new_namespace()
    cluster.api.create("configmaps", ns, "c")
    # The webhook does not check the keeper's writes, so this client can set a tag as anyone can in a webhook outage.
    keeper = cluster.client_for("nsgate-system/nsgate-keeper")
    rounds = []

    def undo():
        """Puts back what the keeper has removed, and returns whether the keeper reports the fight."""
        if over == "a grant" and not cluster.api.items(BINDINGS, ns):
            rounds.append(cluster.api.call("POST", path(BINDINGS, ns), {**ours, "metadata": {"name": name}}))
        elif over == "a tag" and not cluster.api.labels("configmaps", ns, "c"):
            rounds.append(keeper.patch("configmaps", ns, "c", metadata={"labels": TAG}))
        return any("keeps undoing" in problem and ns in problem for problem in cluster.keeper_problems())

    eventually(undo)
    becomes(lambda: reasons(cluster, ns), ["Fight"])
    assert len(rounds) <= 10
