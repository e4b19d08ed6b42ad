"""What a controller spends on objects inside its scope, and on those outside."""

from collections import defaultdict
from contextlib import ExitStack
from statistics import median

import controllers
from load import filled_namespace, touch
from probes import cpu_seconds, cpu_when_quiet, peak_memory

from support import Cluster, eventually, path, scope_config

_ROUNDS = 7


def _bare_cluster():
    return Cluster(scope_config(), without=["controller", "keeper", "webhook"])


def controller(report):
    count, events = report.count(20_000), report.count(5000)
    with _bare_cluster() as cluster:
        namespace = filled_namespace(cluster, count, member=True)
        size = len(cluster.api.send("GET", path("configmaps", namespace, "o0")).data)
        with controllers.nsgate(cluster) as ours, controllers.kopf(cluster) as theirs:
            both = ours, theirs
            listed = [count / each.list(count)[0] for each in both]
            before = [cpu_seconds(each.pid) for each in both]
            touch(cluster, namespace, events, 1)
            for each in both:
                each.wait_for(count + events)
            watched = [events / (cpu_when_quiet(each.pid) - cpu) for each, cpu in zip(both, before, strict=True)]
            memory = [peak_memory(each.pid) for each in both]
        with controllers.kopf(cluster, CACHE="yes") as caching:
            caching.list(count)
            memory.append(peak_memory(caching.pid))
        with cluster.replica("controller") as printing:
            eventually(lambda: cluster.metric(printing, "nsgate_calls_total") >= count)
            memory.append(peak_memory(cluster.pid(printing)))
        with controllers.nsgate(cluster, "nsgate_client.py") as writing:
            writing.list(count)
            memory.append(peak_memory(writing.pid))
    report.add("Objects listed per CPU-second", "", listed[0], "kopf", listed[1], at_least=8)
    report.add("Watch events per CPU-second", "", watched[0], "kopf", watched[1], at_least=6)
    work = f"Controller's peak memory, {count:,} objects"
    report.add(work, "MiB", memory[0], "kopf, no cache", memory[1], at_most=0.6)
    report.add(work, "MiB", memory[0], "kopf, caching", memory[2], at_most=0.6)
    report.add(f"{work}, with ctx.client", "MiB", memory[4], "kopf, caching", memory[2])
    report.add(f"{work}, no handlers", "MiB", memory[3], "kopf, no cache", memory[1])
    cpu = f"{1000 / listed[0]:.3f} ms for each listed, {1000 / watched[0]:.3f} ms for each event"
    report.usage("controller", f"{count:,} objects", memory[0], cpu)
    report.note(
        f"Stored objects are ConfigMaps of {size:,} bytes with random values. nsgate caches them for its handlers, "
        "and kopf's handler does where it says so. With no handlers, nsgate asks for metadata only. "
        "kopf pages its lists by 500 and ends idle workers after 0.1 s."
    )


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
        f"With objects outside the scope, the controller's CPU and memory are medians of {_ROUNDS} starts. Its function "
        "calls are counted in one more, as a measure of its work that other load does not disturb."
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
