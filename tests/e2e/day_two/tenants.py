"""Tenants who keep KubeRay and Sealed Secrets at work, and notice any harm to the operators or their children."""

import subprocess
import threading
from collections import Counter
from contextlib import contextmanager

import yaml
from cryptography import x509

from e2e.day_two.release import BUSY, LABEL, OPERATORS, RAY, SEALED, container_of, name_of
from e2e.operators.base import service_get
from e2e.operators.kuberay import ray_cluster
from e2e.operators.sealed_secrets import sealed
from e2e.user import until
from support import eventually

ORDER_SECONDS = 5
MAX_ORDERS = 500
RAY_PODS = "--all-namespaces", "--selector=ray.io/is-ray-node=yes"


def unscheduled_ray_cluster(workers):
    """Its Pods fit no node, so that hundreds of them cost the node nothing."""
    cluster = yaml.safe_load(ray_cluster("ray", workers))
    [group] = cluster["spec"]["workerGroupSpecs"]
    group["maxReplicas"] = MAX_ORDERS
    for part in (cluster["spec"]["headGroupSpec"], group):
        part["template"]["spec"]["nodeSelector"] = {"example.com/pool": "none"}
    return cluster


class Tenants:
    """An order is one more worker of a namespace's RayCluster, and one more SealedSecret."""

    def __init__(self, user):
        self.user, self.kube = user, user.kube
        self._orders, self._sealed = Counter(), Counter()
        self._ordering = threading.Lock()
        self._stop = threading.Event()
        self._failures = []
        self._secrets = set()
        self._pod_events = user.folder / "pod-events.txt"
        pem = eventually(lambda: service_get(self.kube, SEALED, "sealed-secrets:http", "/v1/cert.pem"), 300)
        self._public_key = x509.load_pem_x509_certificate(pem.encode()).public_key()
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
        """A moment with no create under way. Sealed Secrets tries a failed one for a sixth of a second, and gives up.

        tests/interop/test_lost_answer.py kills a proxy in the middle of one of KubeRay's.
        """
        with self._ordering:
            until(self._missing_children, {})
            yield

    def assert_unharmed(self, *, operators_replaced=False, old_proxy=False):
        """Every order is carried out just once, also in a namespace that joins now, and no operator has restarted.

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
        before, self._operators = self._operators, self._operator_pods()  # so that one restart fails one test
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
