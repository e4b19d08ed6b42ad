"""What a controller spends on objects inside its scope, on writes, and on those outside."""

import time
from collections import Counter
from contextlib import ExitStack
from statistics import median

import controllers
from load import filled_namespace, touch
from probes import cpu_seconds, cpu_when_quiet

from support import SYSTEM_NS, Cluster, path, scope_config

_ROUNDS = 3
_PEERS = {"nsgate": controllers.nsgate, "controller-runtime": controllers.controller_runtime, "kopf": controllers.kopf}


def _bare_cluster(**scope):
    return Cluster(scope_config(**scope), without=["controller", "keeper", "webhook"])


def controller(report):
    """The three list in turn, and then watch the same events."""
    count, events, rounds = report.count(10_000), report.count(3000), report.count(_ROUNDS, 1)
    listing, watching = Counter(), Counter()
    with _bare_cluster() as cluster:
        namespace = filled_namespace(cluster, count, member=True)
        for turn in range(rounds):
            with ExitStack() as stack:
                running = {name: stack.enter_context(start(cluster)) for name, start in _PEERS.items()}
                listing.update({name: program.list(count)[0] for name, program in running.items()})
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
    """Each of the two gives the same objects a child, which is then deleted."""
    count, rounds, cpu, took = report.count(1000), report.count(_ROUNDS, 1), Counter(), Counter()
    scope = {"resources": ["configmaps", {"name": "secrets", "allowReadingAll": True}]}
    starters = {
        "nsgate": lambda cluster: controllers.nsgate(cluster, "nsgate_writing.py", **scope),
        "controller-runtime": lambda cluster: controllers.controller_runtime(cluster, WRITE="yes"),
    }
    with _bare_cluster(**scope) as cluster:
        account = f"--serviceaccount={SYSTEM_NS}:nsgate-controller"
        cluster.kubectl("create", "clusterrolebinding", "writing", "--clusterrole=cluster-admin", account)
        namespace = filled_namespace(cluster, count, member=True)
        server, server_cpu = cluster._plane.children["kube-apiserver"].process.pid, Counter()
        for name, start in [*starters.items()] * rounds:
            with start(cluster) as program:
                before = cpu_seconds(server)
                spent = program.list(count)
                server_cpu[name] += cpu_seconds(server) - before
            cpu[name], took[name] = cpu[name] + spent[0], took[name] + spent[1]
            assert len(cluster.api.call("DELETE", path("secrets", namespace))["items"]) == count
    for work, spent in (("per CPU-second", cpu), ("per second", took)):
        ours, theirs = (rounds * count / spent[name] for name in starters)
        report.add(f"Handlers that create a child, {work}", "", ours, "controller-runtime", theirs, at_least=1)
    ours, theirs = (1000 * server_cpu[name] / (rounds * count) for name in starters)
    report.add("The API server's CPU for each such child", "ms", ours, "controller-runtime", theirs)


def outside(report):
    """A twentieth of the objects outside change while the controller runs."""
    inside, few, cpu = report.count(4000), report.count(2000), {}
    with _bare_cluster() as cluster:
        filled_namespace(cluster, inside, member=True)
        for count, added in ((few, few), (10 * few, 9 * few)):
            namespace, cpu[count] = filled_namespace(cluster, added, member=False), []
            for turn in range(report.count(5, 1)):
                with controllers.nsgate(cluster) as ours:
                    listing, before = ours.list(inside)[0], cpu_seconds(ours.pid)
                    touch(cluster, namespace, count // 20, turn)
                    cpu[count].append(listing + cpu_seconds(ours.pid) - before)
    work = f"Controller's CPU, with {10 * few:,} objects outside the scope"
    report.add(work, "s", median(cpu[10 * few]), f"with {few:,}", median(cpu[few]), at_most=1.1)
