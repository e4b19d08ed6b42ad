"""One controller and one keeper serve hundreds of members, with a watch in each, and leak nothing when they leave."""

import random
import string

from support import RBAC, SYSTEM_NS, becomes, eventually, in_parallel, labels, path

CONFIG = """
version: 1
scopes:
  - name: many
    namespaces: {selector: many=yes}
    resources: [secrets]
    watch: namespaced
    grants: [{clusterRole: view, serviceAccount: default/operator}]
"""
CONTROLLERS = ("clusterrole-aggregation",)
BINDINGS = f"rolebindings.{RBAC}"
READER = "nsgate:many:nsgate-read-many"
BASE_WATCHES = {"controller": 3, "keeper": 4}  # what each process watches while the scope has no member

# How far a metric may end above its first reading. Renewing the Lease keeps up to two connections open between
# requests, and at the first reading new watches may have taken both.
SLACK = {"process_open_fds": 2}


def footprint(cluster):
    """Returns the tasks, watches and open files by (process, metric), and the number of RoleBindings.

    Idle connections stay open for a while, so the number of open files takes some seconds to fall.
    """
    figures = {
        (process, name): cluster.metric(process, name)
        for process in ("controller", "keeper")
        for name in ("nsgate_tasks", "nsgate_watches", "process_open_fds")
    }
    return figures, len(cluster.api.items(BINDINGS))


def in_state(cluster, state):
    """The namespaces for which the controller's last call had this state."""
    last_states = {call["namespace"]: call["state"] for call in cluster.calls()}
    return {ns for ns, last in last_states.items() if last == state}


def remove_namespace(api, name):
    """Does the work of Kubernetes' namespace controller, which would send over a hundred requests for each."""
    terminating = api.delete("namespaces", None, name)
    api.delete("secrets", name, "s")
    finalized = {"metadata": {"name": name, "labels": labels(terminating)}, "spec": {"finalizers": []}}
    api.call("PUT", path("namespaces", None, f"{name}/finalize"), finalized)


def test_200_namespaces_come_and_go_and_one_that_answers_403_stops_no_other(cluster):
    api = cluster.api
    dice = random.Random(7)
    names = ["".join(dice.choices(string.ascii_lowercase + string.digits, k=dice.randint(8, 63))) for _ in range(200)]
    becomes(lambda: {process: cluster.metric(process, "nsgate_watches") for process in BASE_WATCHES}, BASE_WATCHES)
    becomes(lambda: cluster.metric("controller", "nsgate_leases_held"), 1)  # its workers start once it leads
    at_start, bindings = footprint(cluster)

    in_parallel(lambda ns: (api.create("namespaces", None, ns), api.create("secrets", ns, "s")), names)
    # Someone else's RoleBinding under the name of nsgate's own keeps the controller out of the first namespace.
    api.create(BINDINGS, names[0], READER, roleRef={"apiGroup": RBAC, "kind": "Role", "name": "nothing"})
    in_parallel(lambda ns: api.label(ns, many="yes"), names)
    becomes(lambda: in_state(cluster, "present"), set(names[1:]), 120)
    eventually(lambda: f"cannot watch secrets in {names[0]}, and will keep trying: 403" in cluster.logs("controller"))
    assert cluster.health("controller", "/readyz").status == 200
    api.delete(BINDINGS, names[0], READER)
    becomes(lambda: in_state(cluster, "present"), set(names))

    in_parallel(lambda ns: api.label(ns, many=None), names)
    becomes(lambda: in_state(cluster, "left"), set(names), 120)
    becomes(lambda: len(api.items(BINDINGS)), bindings)
    in_parallel(lambda ns: remove_namespace(api, ns), names)
    eventually(lambda: not {obj["metadata"]["name"] for obj in api.items("namespaces")} & set(names), 240)

    def excess():
        now, count = footprint(cluster)
        limits = {(process, name): value + SLACK.get(name, 0) for (process, name), value in at_start.items()}
        return {key: value for key, value in now.items() if value > limits[key]}, count

    becomes(excess, ({}, bindings), 90)


def test_500_watches_starve_neither_requests_nor_the_one_lease(cluster):
    api = cluster.api
    names = [f"n{number}" for number in range(500)]
    in_parallel(lambda ns: api.create("namespaces", None, ns, {"many": "yes"}), names)
    eventually(lambda: cluster.metric("controller", "nsgate_watches") == BASE_WATCHES["controller"] + len(names), 180)
    api.create("secrets", names[-1], "s")
    becomes(lambda: cluster.states(names[-1], "s"), ["present"])
    api.label(names[-1], many=None)
    becomes(lambda: cluster.states(names[-1], "s"), ["present", "left"])
    leases = api.call("GET", path("leases.coordination.k8s.io"))["items"]
    ours = [
        (lease["metadata"]["namespace"], lease["metadata"]["name"])
        for lease in leases
        if "nsgate" in lease["metadata"]["name"]
    ]
    assert ours == [(SYSTEM_NS, "nsgate-controller"), (SYSTEM_NS, "nsgate-keeper")]
    assert "lost" not in cluster.logs("controller") + cluster.logs("keeper")
