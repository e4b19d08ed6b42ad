"""Follows part 2 of docs/tutorial.md, with a real install in place of the sandbox.

A namespace opts in and out, and the controller must be shown its ConfigMaps and no others.
"""

import json

from e2e import manual
from e2e.user import TIMEOUT, until
from support import SYSTEM_NS

READ_ONLY = ("nsgate explain", "nsgate status", "kubectl get", "kubectl auth")


def follow(user, command, shown):
    """Types a command, which must print the lines that the page shows. A read-only one is repeated until it does."""

    def lacking():
        done = user.type(command, check=not shown)
        printed = done.stdout + done.stderr
        return [(command, line, printed) for line in shown if line not in printed]

    if command.startswith(READ_ONLY):
        until(lacking, [])
    else:
        assert lacking() == []


def states_seen(user, name):
    """The states in which the controller has been shown a ConfigMap of team-a, without repeats."""
    calls = [json.loads(line) for line in user.logs("controller").splitlines() if '"state"' in line]
    return list(dict.fromkeys(call["state"] for call in calls if (call["namespace"], call["name"]) == ("team-a", name)))


def test_the_first_steps_work_in_a_cluster(kube, user):
    user.create_namespace("outsider")
    kube.kubectl("create", "configmap", "unseen", "-n", "outsider")
    user.delete_afterwards("serviceaccount/operator", "clusterrole/shop")
    for command, shown in manual.transcript("docs/tutorial.md", "Part 2"):
        if command.startswith("nsgate sandbox"):
            user.install((user.folder / "config.yaml").read_text())
            first_pods = kube.kubectl("get", "pods", "-n", SYSTEM_NS, "--output=name")
            until(lambda: user.status()["problems"], [])
        elif command.startswith("nsgate plan"):
            # A cluster gives each namespace the ConfigMap kube-root-ca.crt, and the sandbox does not.
            follow(user, command, [line.replace("configmaps   1", "configmaps   2") for line in shown])
        else:
            follow(user, command.replace("nsgate manifests", "nsgate manifests --image YOUR_IMAGE"), shown)
        if command == "kubectl create namespace team-a":
            user.delete_namespace_afterwards("team-a")

    for name in ("old", "new"):
        until(lambda name=name: states_seen(user, name), ["present", "left"])
    assert "unseen" not in user.logs("controller")
    assert kube.kubectl("get", "pods", "-n", SYSTEM_NS, "--output=name") == first_pods
    user.assert_healthy("keeper", "webhook", "controller")

    # The README's way to opt in is a plain label. An uninstall then takes the tags and the grant away again.
    kube.kubectl("label", "namespace", "team-a", "nsgate.dev/shop=true")
    until(
        lambda: "scope.nsgate.dev/shop" in kube.kubectl("get", "configmap/old", "-n", "team-a", "--show-labels"), True
    )
    until(lambda: len(kube.items("rolebindings", "-n", "team-a")), 1)
    for command in manual.commands(manual.block("docs/guides/uninstall.md", "sh", "nsgate uninstall")):
        user.type(command if "--dry-run" in command else f"{command} --yes")
    kube.kubectl("wait", "--for=delete", f"namespace/{SYSTEM_NS}", TIMEOUT)
    assert "nsgate" not in kube.kubectl("get", "configmaps,rolebindings", "-n", "team-a", "--show-labels")
