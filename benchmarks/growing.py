"""Measures how the start of each nsgate process scales, in one cluster that grows from 1,000 members to 10,000."""

import json
import time
from typing import NamedTuple

import controllers
from load import OPERATOR_GRANT, STREAMING_LIST, TAG, add_members, objects_before_bookmark
from probes import cpu_seconds, peak_memory

from informer import new_viewer
from support import SYSTEM_NS, Cluster, becomes, eventually, path, scope_config

_OBJECTS = 20  # in each namespace
_SCOPE = {"grants": [OPERATOR_GRANT], "viewers": ["default/operator"]}
# The decorator's hook asks for nothing, and prints a line so that its calls can be counted.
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


class _Usage(NamedTuple):
    """What a process used from its start until it had caught up with the cluster."""

    seconds: float
    cpu_seconds: float
    peak_mib: float


def scale(report):
    """Starts every process at the smallest and the largest size. Halfway, it compares the memory of two caches."""
    few = report.count(1000, 10)
    found = {}  # by the number of members, and then by process
    cluster = Cluster(_CONFIG, without=["controller", "keeper", "webhook", "proxy", "decorator"])
    cluster._controllers = ("namespace",)
    with cluster:
        viewer = new_viewer(cluster, ["secrets"])
        (cluster._folder / "hooks.py").write_text(_HOOKS)
        for existing, count in ((0, few), (few, 5 * few), (5 * few, 10 * few)):
            add_members(cluster, [f"member-{number}" for number in range(existing, count)], _OBJECTS)
            if count == 5 * few:
                _report_cache_memory(report, cluster, _OBJECTS * count)
            else:
                found[count] = dict(_start_all(cluster, viewer, count))
    for count, processes in found.items():
        for process, (seconds, cpu, memory) in processes.items():
            report.usage(process, f"{count:,} members, {_OBJECTS * count:,} objects", memory, cpu, seconds)
    for what, unit, field in (("time", "s", "seconds"), ("CPU", "s", "cpu_seconds"), ("memory", "MiB", "peak_mib")):
        small = {process: getattr(usage, field) for process, usage in found[few].items()}
        large = {process: getattr(usage, field) for process, usage in found[10 * few].items()}
        process = max(small, key=lambda name: large[name] / small[name])
        work = f"At ten times the size, the {what} that grows most ({process})"
        report.add(work, unit, large[process], "before", small[process], at_most=10)


def _report_cache_memory(report, cluster, objects):
    peaks = []
    for running in (controllers.nsgate(cluster), controllers.controller_runtime(cluster)):
        with running as program:
            program.list(objects)
            peaks.append(peak_memory(program.pid))
    report.add(f"Memory for {objects:,} cached objects", "MiB", peaks[0], "controller-runtime", peaks[1], at_most=0.3)


def _start_all(cluster, viewer, count):
    """Starts one process after another, and yields the name and the `_Usage` of each."""

    def measured(process, started, alias=None):
        seconds = time.monotonic() - started
        pid = cluster.pid(alias or process)
        return process, _Usage(seconds, cpu_seconds(pid), peak_memory(pid))

    # The keeper's first run creates the grants. Of that run, only the memory is reported.
    cluster.api.patch("configmaps", SYSTEM_NS, "nsgate", data={"config.yaml": _CONFIG})
    cluster.start("keeper")
    becomes(lambda: cluster.metric("keeper", "nsgate_grants") >= 2 * count, True, 900)
    granting_mib = peak_memory(cluster.pid("keeper"))
    cluster.stop("keeper")

    started = time.monotonic()
    controllers.start_keeper(cluster)
    last = "configmaps", max(f"member-{number}" for number in range(count)), "z"  # sorts after the members' objects
    cluster.api.create(*last)
    eventually(lambda: TAG in cluster.api.labels(*last), 300)
    cluster.api.delete(*last)
    becomes(lambda: cluster.metric("keeper", "nsgate_grants") >= 2 * count, True, 300)
    eventually(lambda: sum(map(bool, cluster.status().backfilled(cluster._config.scopes[0]).values())) >= count, 900)
    process, usage = measured("keeper", started)
    yield process, usage._replace(peak_mib=max(usage.peak_mib, granting_mib))

    started = time.monotonic()
    cluster.start("webhook")
    yield measured("webhook", started)

    started = time.monotonic()
    cluster.start("proxy", "--max-merged-watches=20000")
    proxied = cluster.behind_proxy(viewer.token)
    with (
        proxied.stream(path("secrets") + STREAMING_LIST),
        proxied.stream(path("configmaps") + STREAMING_LIST) as tagged,
    ):
        assert objects_before_bookmark(tagged) == _OBJECTS * count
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
