"""The demo's first part: objects gain and lose a scope's label (tag) as their namespace opts in and out."""

import json

from nsgate.deploy.sandbox._narrator import Narrator
from nsgate.deploy.sandbox._sandbox import Sandbox

_TAG = "scope.nsgate.dev/demo"


def tagging_tour(narrator: Narrator) -> None:
    sandbox = narrator.sandbox

    narrator.step("Two namespaces, neither opted in")
    narrator.kubectl("create namespace team-a")
    narrator.kubectl("create namespace team-b")
    narrator.kubectl("create configmap old -n team-a")
    narrator.confirm("the ConfigMap has no tag", not _is_tagged(sandbox, "team-a", "old"))

    narrator.step("Opt in: the keeper tags what is already there")
    narrator.kubectl("label namespace team-a nsgate.dev/demo=true")
    narrator.expect("the ConfigMap is tagged", lambda: _is_tagged(sandbox, "team-a", "old"))
    narrator.kubectl("get configmap old -n team-a --show-labels")
    _expect_call(narrator, "team-a", "old", "present")

    narrator.step("The webhook tags new objects as they are created")
    reply = narrator.kubectl("create configmap new -n team-a -o jsonpath={.metadata.labels}")
    narrator.confirm("the reply to the create already has the tag", _TAG in reply)
    _expect_call(narrator, "team-a", "new", "present")

    narrator.step("A tag copied into another namespace is stripped")
    copy = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "copy", "labels": {_TAG: "true"}}}
    reply = narrator.kubectl("create -n team-b -f -", json.dumps(copy))
    was_stripped = "Warning" in reply and not _is_tagged(sandbox, "team-b", "copy")
    narrator.confirm("the copy has no tag, and its author was told", was_stripped)

    narrator.step("Opt out: the tags go, the objects stay")
    narrator.kubectl("label namespace team-a nsgate.dev/demo-")
    narrator.expect(
        "both tags are gone", lambda: not any(_is_tagged(sandbox, "team-a", name) for name in ("old", "new"))
    )
    narrator.kubectl("get configmaps -n team-a --show-labels")
    _expect_call(narrator, "team-a", "old", "left")
    _expect_call(narrator, "team-a", "new", "left")
    narrator.confirm("the controller never saw team-b/copy", not _states(sandbox, "team-b", "copy"))


def _is_tagged(sandbox: Sandbox, namespace: str, name: str) -> bool:
    config_map = json.loads(sandbox.kubectl("get", "configmap", name, "-n", namespace, "-o", "json"))
    return _TAG in config_map["metadata"].get("labels", {})


def _states(sandbox: Sandbox, namespace: str, name: str) -> list[str]:
    """Returns each state that the controller has printed for an object, oldest first."""
    complete_lines, _, _ = sandbox.output("controller").rpartition("\n")
    calls = map(json.loads, complete_lines.splitlines())
    return [call["state"] for call in calls if (call["namespace"], call["name"]) == (namespace, name)]


def _expect_call(narrator: Narrator, namespace: str, name: str, state: str) -> None:
    claim = f'the controller reports {namespace}/{name} as "{state}"'
    narrator.expect(claim, lambda: _states(narrator.sandbox, namespace, name)[-1:] == [state])
