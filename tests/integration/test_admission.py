"""How the webhook and the keeper tag objects, on a real API server.

The controller runs with no handlers, so `cluster.states` shows what an operator would be told. A, B and STRICT are the
tags of the three scopes. test_policy_engine.py runs many of these tests again, with policies in place of the webhook.
"""

import json
import random
import threading

import pytest

from support import (
    SYSTEM_NS,
    becomes,
    deployment_spec,
    eventually,
    in_parallel,
    json_patch,
    labels,
    nsgate,
    path,
    pod_spec,
)

CONFIG = """
version: 1
scopes:
  - name: a
    namespaces: {selector: a=yes, names: ["*", "!excluded-*"]}
    resources: [configmaps, pods, deployments.apps, {name: secrets, allowReadingAll: true}]
  - name: b
    namespaces: {selector: b=yes}
    resources: [configmaps]
    tag: example.com/instance=blue
  - name: strict
    namespaces: {selector: strict=yes}
    resources: [configmaps]
    failurePolicy: Fail
"""
CONTROLLERS = ("deployment", "namespace", "replicaset", "serviceaccount")
A = {"scope.nsgate.dev/a": "true"}
B = {"example.com/instance": "blue"}
STRICT = {"scope.nsgate.dev/strict": "true"}
TAG = "scope.nsgate.dev/a"


def relabel(value):
    """Returns a mutating webhook's `decide` function, which replaces all of an object's labels with `value`."""
    return lambda _: json_patch({"op": "add", "path": "/metadata/labels", "value": value})


def member(cluster, **given):
    """Creates a namespace with these labels, by default a=yes, and waits until the API server's cache has it."""
    name = cluster.api.new_namespace(**(given or {"a": "yes"}))
    eventually(lambda: cluster.api.get("serviceaccounts", name, "default"))
    return name


@pytest.fixture(scope="module", autouse=True)
def settled(cluster):
    """Namespaces for the validator's test, created first as the validator is lenient for 35 s after a change."""
    return {"inside": member(cluster), "outside": member(cluster, a="no"), "strict": member(cluster, strict="yes")}


def test_an_object_is_born_with_the_tags_of_all_its_scopes(cluster):
    ns = member(cluster, a="yes", b="yes")
    assert labels(cluster.api.create("configmaps", ns, "bare")) == A | B
    assert labels(cluster.api.create("configmaps", ns, "own", {"x": "1"})) == A | B | {"x": "1"}
    assert labels(cluster.api.create("pods", ns, "pod", spec=pod_spec())) == A
    assert labels(cluster.api.create("serviceaccounts", ns, "unscoped")) == {}


def test_a_dry_run_with_a_generated_name_is_tagged_and_not_stored(cluster):
    ns = member(cluster)
    made = cluster.api.call("POST", path("configmaps", ns) + "?dryRun=All", {"metadata": {"generateName": "x-"}})
    assert labels(made) == A
    assert cluster.api.items("configmaps", ns) == []


def test_an_object_that_escapes_to_twelve_megabytes_is_tagged(cluster):
    ns = member(cluster)
    cluster.api.create("configmaps", ns, "big", data={"x": "<" * 1_000_000})
    replaced = cluster.api.call(
        "PUT", path("configmaps", ns, "big"), {"metadata": {"name": "big"}, "data": {"x": ">" * 1_000_000}}
    )
    assert labels(replaced) == A
    becomes(lambda: cluster.states(ns, "big"), ["present"])
    cluster.api.delete("configmaps", ns, "big")


def test_updates_of_tagged_objects_and_writes_outside_call_no_webhook(cluster):
    ns, outside = member(cluster), member(cluster, a="no")
    before = cluster.webhook_calls()
    cluster.api.create("configmaps", ns, "c")
    cluster.api.create("pods", ns, "p", spec=pod_spec())
    assert cluster.webhook_calls() == before + 2
    for number in range(25):
        cluster.api.patch("configmaps", ns, "c", data={"n": str(number)}, metadata={"labels": {"n": str(number)}})
        cluster.api.patch("pods", ns, "p/status", status={"message": str(number)})
        cluster.api.create("configmaps", ns, f"tagged-{number}", A)
        cluster.api.create("configmaps", outside, f"plain-{number}")
    assert cluster.webhook_calls() == before + 2


@pytest.mark.parametrize("where", ["unlabelled", "excluded", "kube-public", SYSTEM_NS])
def test_a_tag_cannot_be_kept_outside(cluster, where):
    created = {"unlabelled": member(cluster, a="no"), "excluded": cluster.api.new_namespace("excluded", a="yes")}
    ns = created.get(where, where)
    if where not in created:  # a system namespace, which the label does not opt in
        cluster.api.label(ns, a="yes")
    reply = cluster.api.send("POST", path("configmaps", ns), {"metadata": {"name": "c", "labels": A | {"x": "1"}}})
    assert labels(reply.json()) == {"x": "1"}
    if cluster._config.scopes[0].engine == "webhook":  # a policy cannot warn
        assert "is not in scope" in reply.headers["Warning"]
    assert labels(cluster.api.patch("configmaps", ns, "c", metadata={"labels": A})) == {"x": "1"}


def test_a_tag_cannot_be_set_or_dropped_through_pod_status(cluster):
    inside, outside = member(cluster), member(cluster, a="no")
    for ns, value, expected in ((inside, None, A), (inside, "false", A), (outside, "true", {})):
        name = cluster.api.create("pods", ns, f"p-{value}".lower(), spec=pod_spec())["metadata"]["name"]
        assert labels(cluster.api.patch("pods", ns, f"{name}/status", metadata={"labels": {TAG: value}})) == expected


def test_kubectl_replace_keeps_the_tag_and_diff_is_clean(cluster):
    ns = member(cluster)
    manifest = json.dumps({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "c", "namespace": ns}})
    cluster.kubectl("apply", "-f", "-", input=manifest)
    assert cluster.kubectl("diff", "-f", "-", input=manifest) == ""
    assert labels(json.loads(cluster.kubectl("replace", "-f", "-", "-o", "json", input=manifest))) == A


def test_a_borrowed_key_with_another_value_is_left_alone(cluster):
    ns = member(cluster, b="no")
    green = {"example.com/instance": "green"}
    cluster.api.create("configmaps", ns, "green", green)
    cluster.api.create("configmaps", ns, "plain")
    assert labels(cluster.api.patch("configmaps", ns, "green", metadata={"labels": B})) == green
    cluster.api.label(ns, b="yes")
    becomes(lambda: cluster.api.labels("configmaps", ns, "plain"), B)
    assert labels(cluster.api.create("configmaps", ns, "later", green)) == green
    cluster.api.label(ns, b=None)
    becomes(lambda: cluster.api.labels("configmaps", ns, "plain"), {})
    assert cluster.api.labels("configmaps", ns, "green") == green


def test_opting_out_gives_left_and_changes_only_the_label(cluster):
    ns = member(cluster, a="no")
    cluster.api.create("deployments.apps", ns, "d", {"own": "1"}, spec=deployment_spec())
    cluster.api.create("configmaps", ns, "frozen", immutable=True, data={"k": "v"})

    def snapshot():
        objects = [cluster.api.get("deployments.apps", ns, "d"), cluster.api.get("configmaps", ns, "frozen")]
        for obj in objects:
            obj["metadata"] |= {"resourceVersion": None, "managedFields": None}
        return objects

    eventually(lambda: "successfully" in json.dumps(snapshot()))
    before = snapshot()
    cluster.api.label(ns, a="yes")
    becomes(lambda: [cluster.states(ns, name) for name in ("d", "frozen")], [["present"]] * 2)
    assert [labels(obj) for obj in snapshot()] == [A | {"own": "1"}, A]
    cluster.api.label(ns, a=None)
    becomes(snapshot, before)
    becomes(lambda: [cluster.states(ns, name) for name in ("d", "frozen")], [["present", "left"]] * 2)


def test_a_thousand_writes_racing_label_flips_all_pass_and_end_right(cluster):
    spaces = [member(cluster, a="no") for _ in range(4)]
    done = threading.Event()
    dice = random.Random(1)

    def flip():
        for _ in range(20_000):
            if done.wait(0.03):
                return
            cluster.api.label(dice.choice(spaces), **{dice.choice(["a", "strict"]): dice.choice(["yes", None])})

    def write(number):
        ns = spaces[number % 4]
        obj = {"metadata": {"name": f"c{number}", "labels": A if number % 3 == 0 else {}}}
        created = cluster.api.send("POST", path("configmaps", ns), obj).status
        obj["metadata"]["labels"] = A if number % 5 == 0 else {}
        return created, cluster.api.send("PUT", path("configmaps", ns, f"c{number}"), obj).status

    def count_present(ns):
        last_states = {call["name"]: call["state"] for call in cluster.calls(ns) if call["scope"] == "a"}
        return list(last_states.values()).count("present")

    # Create and replace 125 ConfigMaps in each namespace, some with the tag, while the labels flip.
    flipper = threading.Thread(target=flip)
    flipper.start()
    try:
        assert set(in_parallel(write, range(500))) == {(201, 200)}
    finally:
        done.set()
        flipper.join()

    # Every second namespace ends as a member. The stored tags and the controller's calls must agree with that.
    for index, ns in enumerate(spaces):
        cluster.api.label(ns, a="yes" if index % 2 else None, strict=None)
    for index, ns in enumerate(spaces):
        tags = A if index % 2 else {}
        becomes(lambda ns=ns: [labels(obj) for obj in cluster.api.items("configmaps", ns)], [tags] * 125)
        becomes(lambda ns=ns: count_present(ns), 125 if tags else 0)
        assert "deleted" not in {call["state"] for call in cluster.calls(ns)}


def test_backfill_goes_through_every_page(cluster):
    ns = member(cluster, a="no")
    in_parallel(lambda number: cluster.api.create("configmaps", ns, f"c{number}"), range(620))
    cluster.api.label(ns, a="yes")
    becomes(lambda: sum(labels(obj) == A for obj in cluster.api.items("configmaps", ns)), 620)


def test_objects_that_cannot_be_patched_are_reported_and_hold_up_nothing(cluster):
    ns = member(cluster, a="no")
    relent = threading.Event()
    for name in ("a-hanging", "a-refused", "b", "c"):
        cluster.api.create("configmaps", ns, name)

    def decide(request):
        if request["name"] == "a-hanging":
            relent.wait(25)
        refuse = request["name"] == "a-refused" and not relent.is_set()
        return {"allowed": False, "status": {"message": "frozen by policy"}} if refuse else {}

    with cluster.other_webhook("validating", ns, decide):
        cluster.api.label(ns, a="yes")
        becomes(lambda: [labels(obj) for obj in cluster.api.items("configmaps", ns)], [{}, {}, A, A])
        eventually(
            lambda: any(
                "a-refused" in problem and "frozen by policy" in problem for problem in cluster.keeper_problems()
            )
        )
        assert cluster.metric("keeper", "nsgate_unpatchable_objects") >= 1
        relent.set()
        becomes(lambda: [labels(obj) for obj in cluster.api.items("configmaps", ns)], [A] * 4)
    becomes(lambda: cluster.keeper_problems(), [])


def test_a_broken_config_is_refused_with_its_line(cluster):
    reply = cluster.api.send(
        "PATCH", path("configmaps", SYSTEM_NS, "nsgate"), {"data": {"config.yaml": "version: 1\nscops: []"}}
    )
    assert reply.status == 403
    assert 'config.yaml:2: scops: unknown key; did you mean "scopes"?' in reply.json()["message"]
    assert cluster.api.send("PATCH", path("configmaps", SYSTEM_NS, "nsgate"), {"data": None}).status == 403


def test_the_validator_refuses_what_a_later_mutator_spoils(cluster, settled):
    api = cluster.api
    inside, outside, strict = settled["inside"], settled["outside"], settled["strict"]
    api.create("configmaps", inside, "c")

    def refusal_outside():
        reply = api.send("POST", path("configmaps", outside), {"metadata": {"generateName": "x"}})
        return reply.status == 403 and reply.json()["message"]

    # The other webhook adds the tag outside the scope.
    with cluster.other_webhook("mutating", outside, relabel(A)):
        refused = eventually(refusal_outside, 90)
        assert "must not have the label scope.nsgate.dev/a=true" in refused

    # It strips the tag in a member.
    with cluster.other_webhook("mutating", inside, relabel({})):
        reply = api.send("PATCH", path("configmaps", inside, "c"), {"data": {"k": "v"}})
        assert (reply.status, "must have the label" in reply.json()["message"]) == (403, True)
        # This looks just like a tagging call that failed, which Ignore lets through. The keeper reports it.
        assert labels(api.create("configmaps", inside, "new")) == {}
        eventually(
            lambda: any("new: a mutating webhook or policy undoes" in problem for problem in cluster.keeper_problems())
        )
    becomes(lambda: api.labels("configmaps", inside, "new"), A)

    # With failurePolicy Fail, a new object that has lost its tag is refused too.
    with cluster.other_webhook("mutating", strict, relabel({})):
        assert api.send("POST", path("configmaps", strict), {"metadata": {"name": "new"}}).status == 403


def test_a_refusal_that_quotes_a_secret_reaches_no_log_and_no_status(cluster):
    ns = member(cluster, a="no")
    data = cluster.api.create("secrets", ns, "s", stringData={"key": "hunter2"})["data"]["key"]

    def quote_it(request):
        return {"allowed": False, "status": {"message": json.dumps(request["object"])}}

    with cluster.other_webhook("validating", ns, quote_it, "secrets"):
        cluster.api.label(ns, a="yes")
        eventually(lambda: any(f"cannot patch secrets {ns}/s: 400" in problem for problem in cluster.keeper_problems()))
        assert data not in cluster.logs("keeper") + json.dumps(cluster.status().data)
    becomes(lambda: cluster.api.labels("secrets", ns, "s"), A)


def test_a_write_held_up_across_an_opt_in_is_not_refused(cluster):
    ns = member(cluster, strict="no")

    def opt_in_meanwhile(request):
        if request["operation"] == "CREATE" and request.get("name") == "slow":
            cluster.api.label(ns, strict="yes")
            eventually(lambda: labels(cluster.api.create("configmaps", ns, "", meta={"generateName": "x"})) == STRICT)
        return {}

    with cluster.other_webhook("mutating", ns, opt_in_meanwhile):
        assert labels(cluster.api.create("configmaps", ns, "slow")) == {}
        becomes(lambda: cluster.api.labels("configmaps", ns, "slow"), STRICT)


def test_the_keeper_repairs_what_an_outage_let_through(cluster):
    api = cluster.api
    inside, outside, strict = member(cluster), member(cluster, a="no"), member(cluster, strict="yes")
    api.create("configmaps", strict, "held", meta={"finalizers": ["example.com/x"]})
    api.delete("configmaps", strict, "held")
    with cluster.stopped("webhook"):
        assert labels(api.create("configmaps", inside, "missed")) == {}
        assert labels(api.create("configmaps", outside, "forged", A)) == A
        becomes(
            lambda: (api.labels("configmaps", inside, "missed"), api.labels("configmaps", outside, "forged")), (A, {})
        )
        assert api.send("POST", path("configmaps", strict), {"metadata": {"name": "c"}}).status == 500
        api.patch("configmaps", strict, "held", metadata={"finalizers": None, "labels": None})
        assert api.get("configmaps", strict, "held") is None
    assert cluster.calls(outside) == []


def test_recordings_hold_no_secret_and_replay_to_the_same_answers(cluster, tmp_path):
    inside, outside = member(cluster), member(cluster, a="no")
    cluster.stop("webhook")
    cluster.start("webhook", f"--record={tmp_path / 'reviews'}", "--log-level=debug")
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s"}, "stringData": {"k": "hunter2"}}
    cluster.kubectl("apply", "-n", inside, "-f", "-", input=json.dumps(secret))
    cluster.kubectl("replace", "-n", inside, "-f", "-", input=json.dumps(secret))
    cluster.api.create("configmaps", inside, "big", data={"x": "x" * 900_000})
    cluster.api.create("configmaps", outside, "copy", A)
    files = eventually(lambda: len(found := list((tmp_path / "reviews").glob("review-*"))) == 4 and found)
    text = "".join(file.read_text() for file in files) + cluster.logs("webhook")
    assert "hunter2" not in text and "aHVudGVyMg" not in text  # the password, also in base64
    assert max(file.stat().st_size for file in files) < 256 << 10

    def replay(config):
        return nsgate("replay", "-f", "-", tmp_path / "reviews", "--expect", tmp_path / "reviews", input=config)

    same, other = replay(CONFIG), replay(CONFIG.replace("a=yes", "a=no"))
    assert (same.returncode, same.stderr, same.stdout.count("allowed, with changes")) == (0, "", 4)
    assert (other.returncode, other.stderr.count("patch: expected")) == (1, 4)
