"""What the scenario in test_operators.py needs to know of an operator."""

from abc import ABC, abstractmethod


def field_of(kube, namespace, reference, path):
    """A field of the object KIND/NAME as text, which is empty if the field or the object is missing."""
    return kube.kubectl("get", reference, "-n", namespace, "--ignore-not-found", "-o", f"jsonpath={{{path}}}")


def service_get(kube, namespace, service, path):
    """The body of a Service's answer to a GET, which is empty if it fails. `service` is NAME:PORT."""
    return kube.kubectl("get", "--raw", f"/api/v1/namespaces/{namespace}/services/{service}/proxy{path}", check=False)


class Operator(ABC):
    name: str
    """The name of its scope, and of its test."""

    namespace: str
    """Where the operator runs."""

    deployment: str
    """The name of the operator's Deployment."""

    child_kinds: str
    """The kinds that the operator creates for its work, as `kubectl get` takes them."""

    drains = True
    """Whether a namespace that opts out stays served while it holds the work."""

    forgets = False
    """Whether the operator keeps its `products` in memory, and so drops those of a namespace that leaves."""

    cleans_up = ""
    """The kinds of children that the operator deletes after their parent has gone, with no finalizer on the parent."""

    @abstractmethod
    def images(self):
        """Builds the images of the operator and its operands, and returns their archives."""

    @abstractmethod
    def manifests(self, kube):
        """The operator's own manifests, for all namespaces."""

    @abstractmethod
    def work(self, kube, namespace):
        """The manifests with which a tenant gives the operator work."""

    @abstractmethod
    def is_done(self, kube, namespace):
        """Whether the operator has done that work."""

    def products(self, kube, namespace):
        """What the operator has made for a namespace. Something that is lost and made again compares unequal."""
        children = kube.items(self.child_kinds, "-n", namespace)
        return {
            (child["kind"], child["metadata"]["name"], child["metadata"]["uid"])
            for child in children
            if "deletionTimestamp" not in child["metadata"]
        }

    def render_chart(self, kube, chart, *values):
        """Renders a chart as a release named after the operator. Each value is as `--set` takes it."""
        flags = [f"--set={value}" for value in values]
        return kube.helm("template", self.name, str(chart), "--namespace", self.namespace, "--include-crds", *flags)

    def store_data(self, kube, namespace):  # noqa: B027
        """Stores something in the operand, as its user would."""

    def check_data(self, kube, namespace):  # noqa: B027
        """Asserts that the operand still has what `store_data` stored."""
