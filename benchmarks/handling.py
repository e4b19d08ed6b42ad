"""What a controller spends on objects inside its scope, and on those outside."""

from collections import defaultdict
from contextlib import ExitStack
from statistics import mean, median
from typing import NamedTuple

import controllers
from load import filled_namespace, touch
from probes import cpu_seconds, cpu_when_quiet, peak_memory

from support import Cluster, eventually, path, scope_config

_ROUNDS, _PAIRED_ROUNDS = 7, 3


class _Cost(NamedTuple):
    listed: float  # CPU-seconds for one object
    event: float
    memory: float


def _bare_cluster():
    return Cluster(scope_config(), without=["controller", "keeper", "webhook"])


def controller(report):
    count, events = report.count(20_000), report.count(3000)
    with _bare_cluster() as cluster:
        namespace = filled_namespace(cluster, count, member=True)
        size = len(cluster.api.send("GET", path("configmaps", namespace, "o0")).data)
        rounds = [_side_by_side(cluster, namespace, count, events, turn) for turn in range(_PAIRED_ROUNDS)]
        ours, theirs = (_Cost(*map(mean, zip(*side, strict=True))) for side in zip(*rounds, strict=True))
        caching = _memory_after_list(controllers.kopf(cluster, CACHE="yes"), count)
        writing = _memory_after_list(controllers.nsgate(cluster, "nsgate_client.py"), count)
        with cluster.replica("controller") as alias:
            eventually(lambda: cluster.metric(alias, "nsgate_calls_total") >= count)
            printing = peak_memory(cluster.pid(alias))
    report.add("Objects listed per CPU-second", "", 1 / ours.listed, "kopf", 1 / theirs.listed, at_least=8)
    report.add("Watch events per CPU-second", "", 1 / ours.event, "kopf", 1 / theirs.event, at_least=6)
    work = f"Controller's peak memory, {count:,} objects"
    report.add(work, "MiB", ours.memory, "kopf, no cache", theirs.memory, at_most=0.6)
    report.add(work, "MiB", ours.memory, "kopf, caching", caching, at_most=0.6)
    report.add(f"{work}, with ctx.client", "MiB", writing, "kopf, caching", caching)
    report.add(f"{work}, no handlers", "MiB", printing, "kopf, no cache", theirs.memory)
    cpu = f"{1000 * ours.listed:.3f} ms for each listed, {1000 * ours.event:.3f} ms for each event"
    report.usage("controller", f"{count:,} objects", ours.memory, cpu)
    report.note(
        f"Stored objects are ConfigMaps of {size:,} bytes with random values. nsgate caches them for its handlers, "
        "and kopf's handler does where it says so. With no handlers, nsgate asks for metadata only. "
        "kopf pages its lists by 500 and ends idle workers after 0.1 s."
    )


def _side_by_side(cluster, namespace, count, events, turn):
    """The two list in turn, and then watch the same events."""
    with controllers.nsgate(cluster) as ours, controllers.kopf(cluster) as theirs:
        started = [(each, each.list(count)[0], cpu_seconds(each.pid)) for each in (ours, theirs)]
        touch(cluster, namespace, events, turn)
        for each in (ours, theirs):
            each.wait_for(count + events)
        return [
            _Cost(listing / count, (cpu_when_quiet(each.pid) - before) / events, peak_memory(each.pid))
            for each, listing, before in started
        ]


def _memory_after_list(running, count):
    with running as each:
        each.list(count)
        return peak_memory(each.pid)


def outside(report):
    """Two clusters take turns. In each, a twentieth of the objects outside change while the controller runs."""
    inside, few = report.count(4000), report.count(2000)
    cpu, steps, memory, keeper = (defaultdict(list) for _ in range(4))
    with ExitStack() as stack:
        clusters = {}
        for count in (few, 10 * few):
            cluster = stack.enter_context(_bare_cluster())
            filled_namespace(cluster, inside, member=True)
            clusters[count] = cluster, filled_namespace(cluster, count, member=False)
        for turn in range(_ROUNDS):
            for count, (cluster, namespace) in clusters.items():
                with controllers.nsgate(cluster) as ours:
                    listing, before = ours.list(inside)[0], cpu_seconds(ours.pid)
                    touch(cluster, namespace, count // 20, turn)
                    cpu[count].append(listing + cpu_seconds(ours.pid) - before)
                    memory[count].append(peak_memory(ours.pid))
        for count, (cluster, namespace) in clusters.items():
            steps[count].append(_steps(cluster, namespace, inside, count // 20))
            keeper[count].append(_keeper_memory(report, cluster, namespace, inside + count))
    for what, unit, values in (
        ("controller's CPU", "s", cpu),
        ("controller's function calls and returns", "", steps),
        ("controller's memory", "MiB", memory),
        ("keeper's memory", "MiB", keeper),
    ):
        work = f"{10 * few:,} objects outside the scope: {what}"
        report.add(work, unit, median(values[10 * few]), f"with {few:,}", median(values[few]), at_most=1.1)
    report.note(
        f"With objects outside the scope, the controller's CPU and memory are medians of {_ROUNDS} starts. Its "
        "function calls are counted in one more, as a measure of its work that other load does not disturb."
    )


def _steps(cluster, namespace, inside, changes):
    with controllers.nsgate(cluster, "nsgate_traced.py") as traced:
        before = cluster.metric(traced.child.name, "steps")
        traced.list(inside)
        touch(cluster, namespace, changes, "traced")
        return cluster.metric(traced.child.name, "steps") - before


def _keeper_memory(report, cluster, namespace, stored):
    controllers.start_keeper(cluster)
    pid, events = cluster.pid("keeper"), report.count(1000)
    started = cpu_when_quiet(pid)
    touch(cluster, namespace, events, "keeper")
    cpu = f"{started:.1f} s to start and list, {1000 * (cpu_when_quiet(pid) - started) / events:.2f} ms for each event"
    report.usage("keeper", f"{stored:,} objects", peak_memory(pid), cpu)
    return peak_memory(pid)
