"""Tenants who keep KubeRay and Sealed Secrets at work, and notice any harm to the operators or their children."""

import subprocess
import threading
from collections import Counter
from contextlib import contextmanager

import yaml

from e2e.day_two.release import BUSY, LABEL, OPERATORS, RAY, container_of, name_of
from e2e.operators.kuberay import ray_cluster
from e2e.operators.sealed_secrets import fetch_public_key, sealed
from e2e.user import until

ORDER_SECONDS = 5
MAX_ORDERS = 500
RAY_PODS = "--all-namespaces", "--selector=ray.io/is-ray-node=yes"


def unscheduled_ray_cluster(workers):
    """A RayCluster whose Pods fit no node, so that hundreds of them cost the node nothing."""
    cluster = yaml.safe_load(ray_cluster("ray", workers))
    [group] = cluster["spec"]["workerGroupSpecs"]
    group["maxReplicas"] = MAX_ORDERS
    for part in (cluster["spec"]["headGroupSpec"], group):
        part["template"]["spec"]["nodeSelector"] = {"example.com/pool": "none"}
    return cluster


class Tenants:
    """Places orders with the operators, and checks that each order is carried out once.

    An order is one more worker of a namespace's RayCluster, and one more SealedSecret.
    """

    def __init__(self, user):
        self.user = user
        self.kube = user.kube
        self._orders = Counter()  # by namespace
        self._sealed = Counter()  # by namespace, the orders that included a SealedSecret
        self._ordering = threading.Lock()
        self._stop = threading.Event()
        self._failures = []
        self._secrets = set()
        self._pod_events = user.folder / "pod-events.txt"
        self._public_key = fetch_public_key(self.kube, seconds=300)
        self._operators = dict.fromkeys(self._operator_pods(), 0)

    @contextmanager
    def at_work(self):
        """Records what happens to each Ray Pod, and places an order every few seconds."""
        line = '--output=jsonpath={.type} {.object.metadata.namespace} {.object.metadata.name}{"\\n"}'
        command = [*self.kube.enter, "kubectl", "get", "pods", *RAY_PODS, "--watch", "--output-watch-events", line]
        thread = threading.Thread(target=self._keep_ordering)
        with (
            self._pod_events.open("w") as events,
            subprocess.Popen(command, env=self.kube.variables, stdout=events) as watch,
        ):
            thread.start()
            try:
                yield self
            finally:
                self._stop.set()
                thread.join()
                watch.terminate()

    @contextmanager
    def between_orders(self):
        """Waits until every order is carried out, and places no new one during the block.

        A test fails a proxy only in this block, because Sealed Secrets gives up on a failed create after a sixth of a
        second. tests/interop/test_lost_answer.py covers a proxy that dies during a create by KubeRay.
        """
        with self._ordering:
            until(self._missing_children, {})
            yield

    def assert_unharmed(self, *, operators_replaced=False, old_proxy=False):
        """Opts a new namespace in. Asserts that every order is carried out just once, and no operator has restarted.

        With `operators_replaced`, the test itself has given the operators new Pods. With `old_proxy`, the namespace
        that joins orders no Secret: the last release refuses writes at an opt-in for longer than Sealed Secrets tries.
        """
        if operators_replaced:
            self._operators = dict.fromkeys(self._operator_pods(), 0)
        with self._ordering:
            newcomer = f"team-{len(self._orders)}"
            self.user.create_namespace(newcomer)
            self._order(newcomer, with_secret=not old_proxy)
            self.kube.kubectl("label", "namespace", newcomer, LABEL)
            assert self._failures == []
            until(self._missing_children, {})
            pods_ordered = {namespace: 1 + workers for namespace, workers in self._orders.items()}
            assert (self._pods("ADDED"), self._pods("DELETED")) == (pods_ordered, {})
            secrets = self._unsealed()
            assert secrets >= self._secrets
            self._secrets = secrets
        before = self._operators
        self._operators = self._operator_pods()  # so that a restart fails this test, and not the later ones too
        assert self._operators == before
        [lease] = self.kube.items("leases", "-n", RAY)
        assert lease["spec"]["holderIdentity"].partition("_")[0] in self._operators

    def _keep_ordering(self):
        for _ in range(MAX_ORDERS):
            with self._ordering:
                try:
                    self._order(BUSY)
                except AssertionError as failure:
                    self._failures.append(str(failure))
            if self._stop.wait(ORDER_SECONDS):
                return
        self._failures.append("the tenants have run out of orders")

    def _order(self, namespace, *, with_secret=True):
        number = self._orders[namespace] + 1
        cluster = unscheduled_ray_cluster(number)
        cluster["metadata"]["namespace"] = namespace
        name = f"order-{number}"
        secret = {
            "apiVersion": "bitnami.com/v1alpha1",
            "kind": "SealedSecret",
            "metadata": {"name": name, "namespace": namespace},
            "spec": {"encryptedData": {"word": sealed(self._public_key, f"{namespace}/{name}", b"word")}},
        }
        text = yaml.safe_dump_all([cluster, secret] if with_secret else [cluster])
        self.kube.kubectl("apply", "--server-side", "--validate=false", "-f", "-", input=text)
        self._orders[namespace] = number
        self._sealed[namespace] += with_secret

    def _missing_children(self):
        """How many ordered Pods and Secrets the operators have not created yet, by namespace and kind."""
        pods = self._pods("ADDED")
        secrets = Counter(namespace for namespace, _ in self._unsealed())
        missing = {}
        for namespace, orders in self._orders.items():
            missing[namespace, "Pods"] = 1 + orders - pods[namespace]
            missing[namespace, "Secrets"] = self._sealed[namespace] - secrets[namespace]
        return {what: count for what, count in missing.items() if count > 0}

    def _pods(self, event):
        """How many Ray Pods have had this event, by namespace."""
        lines = [line.split() for line in self._pod_events.read_text().splitlines()]
        return Counter(words[1] for words in lines if len(words) == 3 and words[0] == event)

    def _unsealed(self):
        """The namespace and the UID of each Secret that Sealed Secrets has made."""
        columns = "--output=custom-columns=:.metadata.namespace,:.metadata.uid,:.metadata.ownerReferences[0].kind"
        rows = [row.split() for row in self.kube.kubectl("get", "secrets", "-A", "--no-headers", columns).splitlines()]
        return {(namespace, uid) for namespace, uid, owner in rows if owner == "SealedSecret"}

    def _operator_pods(self):
        """How often each operator's container has restarted, by the name of its Pod."""
        pods = [pod for operator in OPERATORS for pod in self.kube.items("pods", "-n", operator)]
        return {name_of(pod): container_of(pod)["restartCount"] for pod in pods}
