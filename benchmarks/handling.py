"""Measures the CPU of nsgate's controller: for objects in its scope, for handlers that write, and for other objects."""

import time
from collections import Counter
from contextlib import ExitStack
from statistics import median

import controllers
from load import filled_namespace, touch
from probes import api_server_pid, cpu_seconds, cpu_when_quiet

from support import SYSTEM_NS, Cluster, path, scope_config

_ROUNDS = 3
_PEERS = {"nsgate": controllers.nsgate, "controller-runtime": controllers.controller_runtime, "kopf": controllers.kopf}


def _bare_cluster(**scope):
    return Cluster(scope_config(**scope), without=["controller", "keeper", "webhook"])


def controller(report):
    """Compares the CPU of nsgate, controller-runtime and kopf, which list in turn and then watch the same events."""
    count = report.count(10_000)
    events = report.count(3000)
    rounds = report.count(_ROUNDS, 1)
    listing, watching = Counter(), Counter()  # CPU-seconds, by program
    with _bare_cluster() as cluster:
        namespace = filled_namespace(cluster, count, member=True)
        for turn in range(rounds):
            with ExitStack() as stack:
                running = {name: stack.enter_context(start(cluster)) for name, start in _PEERS.items()}
                for name, program in running.items():
                    cpu, _ = program.list(count)
                    listing[name] += cpu
                before = {name: cpu_when_quiet(program.pid) for name, program in running.items()}
                started = time.monotonic()
                touch(cluster, namespace, events, turn)
                rate = events / (time.monotonic() - started)
                for name, program in running.items():
                    program.wait_for(count + events)
                    watching[name] += cpu_when_quiet(program.pid) - before[name]
    for work, done, spent, targets in (
        ("Objects listed", count, listing, {"controller-runtime": 2.5, "kopf": 8}),
        ("Watch events", events, watching, {"controller-runtime": 2, "kopf": 8}),
    ):
        rates = {name: rounds * done / seconds for name, seconds in spent.items()}
        for name, target in targets.items():
            report.add(f"{work} per CPU-second", "", rates["nsgate"], name, rates[name], at_least=target)
    report.note(f"The controllers' events came at about {rate:.0f} a second.")


def writing(report):
    """Compares handlers that create a Secret for each ConfigMap, on nsgate and on controller-runtime, in turns."""
    count = report.count(1000)
    rounds = report.count(_ROUNDS, 1)
    cpu, took, server_cpu = Counter(), Counter(), Counter()  # seconds, by program
    scope = {"resources": ["configmaps", {"name": "secrets", "allowReadingAll": True}]}
    starters = {
        "nsgate": lambda cluster: controllers.nsgate(cluster, "nsgate_writing.py", **scope),
        "controller-runtime": lambda cluster: controllers.controller_runtime(cluster, WRITE="yes"),
    }
    with _bare_cluster(**scope) as cluster:
        account = f"--serviceaccount={SYSTEM_NS}:nsgate-controller"
        cluster.kubectl("create", "clusterrolebinding", "writing", "--clusterrole=cluster-admin", account)
        namespace = filled_namespace(cluster, count, member=True)
        server = api_server_pid(cluster)
        for name, start in [*starters.items()] * rounds:
            with start(cluster) as program:
                before = cpu_seconds(server)
                program_cpu, seconds = program.list(count)
                server_cpu[name] += cpu_seconds(server) - before
            cpu[name] += program_cpu
            took[name] += seconds
            assert len(cluster.api.call("DELETE", path("secrets", namespace))["items"]) == count
    for work, spent in (("per CPU-second", cpu), ("per second", took)):
        ours, theirs = (rounds * count / spent[name] for name in starters)
        report.add(f"Handlers that create a child, {work}", "", ours, "controller-runtime", theirs, at_least=1)
    ours, theirs = (1000 * server_cpu[name] / (rounds * count) for name in starters)
    report.add("The API server's CPU for each such child", "ms", ours, "controller-runtime", theirs)


def outside(report):
    """Compares the controller's CPU with few and with many objects outside its scope. A twentieth of those change."""
    inside = report.count(4000)
    few = report.count(2000)
    many = 10 * few
    cpu = {few: [], many: []}
    with _bare_cluster() as cluster:
        filled_namespace(cluster, inside, member=True)
        for count, added in ((few, few), (many, many - few)):
            namespace = filled_namespace(cluster, added, member=False)
            for turn in range(report.count(5, 1)):
                with controllers.nsgate(cluster) as ours:
                    listing_cpu, _ = ours.list(inside)
                    before = cpu_seconds(ours.pid)
                    touch(cluster, namespace, count // 20, turn)
                    cpu[count].append(listing_cpu + cpu_seconds(ours.pid) - before)
    work = f"Controller's CPU, with {many:,} objects outside the scope"
    report.add(work, "s", median(cpu[many]), f"with {few:,}", median(cpu[few]), at_most=1.1)
