"""One cluster that grows to ten times the usual size, with each process started afresh at both ends."""

import json
import time

import controllers
from load import TAG, add_members
from probes import cpu_seconds, peak_memory

from informer import new_viewer
from support import SYSTEM_NS, Cluster, becomes, eventually, path, scope_config

_OBJECTS = 20  # in each namespace
_STREAM = "?watch=true&sendInitialEvents=true&resourceVersionMatch=NotOlderThan&allowWatchBookmarks=true"
_SCOPE = {
    "grants": [{"clusterRole": "operator", "serviceAccount": "default/operator"}],
    "viewers": ["default/operator"],
}
_HOOKS = 'def sync(request):\n    print(flush=True)\n    return {"attachments": []}\n'
_DECORATOR = {
    "apiVersion": "metacontroller.k8s.io/v1alpha1",
    "kind": "DecoratorController",
    "metadata": {"name": "nothing"},
    "spec": {
        "resources": [{"apiVersion": "v1", "resource": "namespaces"}],
        "attachments": [{"apiVersion": "v1", "resource": "services"}],
        "hooks": {"sync": {"python": "sync"}},
    },
}
_CONFIG = json.dumps({**json.loads(scope_config(**_SCOPE)), "decorators": [{"scope": "a", "controller": _DECORATOR}]})


def scale(report):
    few, found = report.count(1000, 10), {}
    cluster = Cluster(_CONFIG, without=["controller", "keeper", "webhook", "proxy", "decorator"])
    cluster._controllers = ("namespace",)
    with cluster:
        viewer = new_viewer(cluster, ["secrets"])
        (cluster._folder / "hooks.py").write_text(_HOOKS)
        for existing, count in ((0, few), (few, 5 * few), (5 * few, 10 * few)):
            add_members(cluster, [f"member-{number}" for number in range(existing, count)], _OBJECTS)
            if count == 5 * few:
                _memory(report, cluster, _OBJECTS * count)
            else:
                found[count] = dict(_start_all(cluster, viewer, count))
    for count, processes in found.items():
        for process, (seconds, cpu, memory) in processes.items():
            report.usage(process, f"{count:,} members, {_OBJECTS * count:,} objects", memory, cpu, seconds)
    for what, unit, index in (("time", "s", 0), ("CPU", "s", 1), ("memory", "MiB", 2)):
        process = max(found[few], key=lambda name: found[10 * few][name][index] / found[few][name][index])
        large, small = (found[count][process][index] for count in (10 * few, few))
        report.add(
            f"At ten times the size, the {what} that grows most ({process})", unit, large, "before", small, at_most=10
        )


def _memory(report, cluster, objects):
    peaks = []
    for running in (controllers.nsgate(cluster), controllers.controller_runtime(cluster)):
        with running as program:
            program.list(objects)
            peaks.append(peak_memory(program.pid))
    report.add(f"Memory for {objects:,} cached objects", "MiB", peaks[0], "controller-runtime", peaks[1], at_most=0.3)


def _start_all(cluster, viewer, count):
    """Yields each process with the seconds from its start until it has caught up, its CPU-seconds and its memory."""

    def measured(process, started, alias=None):
        seconds, pid = time.monotonic() - started, cluster.pid(alias or process)
        return process, (seconds, cpu_seconds(pid), peak_memory(pid))

    cluster.api.patch("configmaps", SYSTEM_NS, "nsgate", data={"config.yaml": _CONFIG})
    cluster.start("keeper")
    becomes(lambda: cluster.metric("keeper", "nsgate_grants") >= 2 * count, True, 900)
    granting = peak_memory(cluster.pid("keeper"))
    cluster.stop("keeper")
    started = time.monotonic()
    controllers.start_keeper(cluster)
    last = "configmaps", max(f"member-{number}" for number in range(count)), "z"  # found only at the end of its list
    cluster.api.create(*last)
    eventually(lambda: TAG in cluster.api.labels(*last), 300)
    cluster.api.delete(*last)
    becomes(lambda: cluster.metric("keeper", "nsgate_grants") >= 2 * count, True, 300)
    eventually(lambda: sum(map(bool, cluster.status().backfilled(cluster._config.scopes[0]).values())) >= count, 900)
    process, (seconds, cpu, memory) = measured("keeper", started)
    yield process, (seconds, cpu, max(memory, granting))

    started = time.monotonic()
    cluster.start("webhook")
    yield measured("webhook", started)

    started = time.monotonic()
    cluster.start("proxy", "--max-merged-watches=20000")
    proxied = cluster.behind_proxy(viewer.token)
    with proxied.stream(path("secrets") + _STREAM), proxied.stream(path("configmaps") + _STREAM) as tagged:
        assert next(number for number, line in enumerate(tagged) if b'"BOOKMARK"' in line[:30]) == _OBJECTS * count
        becomes(lambda: cluster.metric("proxy", "nsgate_proxy_merged_watches") >= count, True, 300)
        yield measured("proxy", started)
    cluster.stop("proxy")

    started = time.monotonic()
    with cluster.replica("decorator", f"--hooks={cluster._folder / 'hooks.py'}") as alias:
        becomes(lambda: cluster.output(alias).count("\n") >= count, True, 600)
        yield measured("decorator", started, alias)
    for process in ("keeper", "webhook"):
        cluster.stop(process)

    started = time.monotonic()
    with controllers.nsgate(cluster) as ours:
        ours.begin()
        ours.wait_for(_OBJECTS * count)
        yield measured("controller", started, ours.child.name)
