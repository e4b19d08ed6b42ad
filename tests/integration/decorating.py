"""What the tests of decorators and composites share: manifests, and a hook that a test controls."""

import json

from support import (
    ROOT,
    eventually,
    unique,
)

EXAMPLE = ROOT / "examples/profiles"
NAMESPACES = {"apiVersion": "v1", "resource": "namespaces"}


def config_map(name, **data):
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data}


def manifest(name, url, hooks=("sync",), method="InPlace", hook=None, **spec):
    spec = {
        "resources": [NAMESPACES],
        "attachments": [{"apiVersion": "v1", "resource": "configmaps", "updateStrategy": {"method": method}}],
        "hooks": {
            kind: {"webhook": {"url": f"{url}/{name}/{kind}", "timeout": "2s"}, **(hook or {})} for kind in hooks
        },
        **spec,
    }
    return {
        "apiVersion": "metacontroller.k8s.io/v1alpha1",
        "kind": "DecoratorController",
        "metadata": {"name": name},
        "spec": spec,
    }


def config_of(scope, *decorators, **keys):
    scopes = [{"name": scope, "namespaces": {"selector": f"{scope}=true"}, **keys}]
    return json.dumps(
        {"version": 1, "scopes": scopes, "decorators": [{"scope": scope, **entry} for entry in decorators]}
    )


class Stage:
    """One decorator, one member namespace, and a hook whose answers the test sets."""

    def __init__(self, cluster):
        self.cluster, self.name, self.requests = cluster, unique("d"), []
        self.ns = cluster.api.new_namespace()
        self.answers = {"sync": {"attachments": [config_map("a", k="1")]}}

    def answer(self, route, request):
        self.requests.append((hook := route.rpartition("/")[2], request))
        answer = self.answers[hook]
        answer = answer(request) if callable(answer) else answer
        return answer if isinstance(answer, tuple) else (200, answer)

    def start(self, entry=None, scope=None, **options):
        entry = {"controller": manifest(self.name, self.url, **options), **(entry or {})}
        self.cluster.apply(config_of(self.name, entry, **(scope or {})))
        self.cluster.api.label(self.ns, **{self.name: "true"})

    def reply(self, answer):
        self.answers["sync"] = answer
        self.cluster.api.label(self.ns, poke=unique("poke"))

    def data(self):
        return {obj["metadata"]["name"]: obj.get("data") for obj in self.cluster.api.items("configmaps", self.ns)}

    def event(self, text):
        eventually(lambda: any(text in event["message"] for event in self.cluster.api.items("events", self.ns)))

    def meta(self):
        return self.cluster.api.get("namespaces", None, self.ns)["metadata"]
