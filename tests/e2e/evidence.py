"""What a failing test prints: the cluster's Pods, its latest Events, and the end of each container's log."""

import re

# A JSON Web Token, or whatever follows "Bearer". Secrets are never read.
TOKEN = re.compile(r"eyJ[\w-]+\.[\w-]+\.[\w-]*|(?<=Bearer )\S+")
# No logs are printed from these namespaces. On a real cluster, they hold many Pods that the tests did not start.
FOREIGN_NAMESPACES = ("kube-system",)
LOG_LINES = 25
EVENT_LINES = 50


def without_tokens(text):
    return TOKEN.sub("[token]", text)


def _printed(kube, *args):
    done = kube.run("kubectl", "--request-timeout=20s", *args, check=False)
    return without_tokens(done.stdout + done.stderr)


def _logs(kube, pod):
    namespace, name = pod["metadata"]["namespace"], pod["metadata"]["name"]
    status = pod.get("status", {})
    for container in status.get("initContainerStatuses", []) + status.get("containerStatuses", []):
        title = f"{namespace}/{name} {container['name']}"
        command = "logs", f"--namespace={namespace}", name, f"--container={container['name']}", f"--tail={LOG_LINES}"
        if container["restartCount"]:
            yield f"{title}, before its last restart", _printed(kube, *command, "--previous")
        if log := _printed(kube, *command):
            yield title, log


def evidence(kube):
    """Yields a title and a text for each section of a test's report."""
    yield "Pods", _printed(kube, "get", "pods", "--all-namespaces", "--output=wide")
    events = _printed(
        kube, "get", "events", "--all-namespaces", "--sort-by=.metadata.creationTimestamp", "--no-headers"
    )
    yield "Events", "\n".join(" ".join(line.split()) for line in events.splitlines()[-EVENT_LINES:])
    try:
        pods = kube.items("pods", "--all-namespaces", "--request-timeout=20s")
    except AssertionError:
        return  # the sections above hold the reason
    for pod in pods:
        if pod["metadata"]["namespace"] not in FOREIGN_NAMESPACES:
            yield from _logs(kube, pod)
