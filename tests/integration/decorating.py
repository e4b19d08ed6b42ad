"""What the tests of decorators and composites share: manifests, and a hook that a test controls."""

import json

from support import ROOT, eventually, unique

EXAMPLE = ROOT / "examples/profiles"
NAMESPACES = {"apiVersion": "v1", "resource": "namespaces"}


def config_map(name, **data):
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data}


def manifest(name, url, hooks=("sync",), method="InPlace", hook=None, **spec):
    """Returns a DecoratorController that attaches ConfigMaps to namespaces. `hook` adds fields to each hook."""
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
    """Returns the text of a config with these decorators and one scope, which selects SCOPE=true and has `keys`."""
    scopes = [{"name": scope, "namespaces": {"selector": f"{scope}=true"}, **keys}]
    return json.dumps(
        {"version": 1, "scopes": scopes, "decorators": [{"scope": scope, **entry} for entry in decorators]}
    )


class Stage:
    """One decorator, one member namespace, and a hook whose answers the test sets.

    The test serves `answer` with `json_server`, and sets `url` to that server's. For each hook, `answers` has a body,
    a tuple that begins with a status, or a function that turns the request into one of those.
    """

    def __init__(self, cluster):
        self.cluster = cluster
        self.name = unique("d")  # of the decorator, the scope and the scope's label
        self.requests = []  # (hook, request) for each call
        self.ns = cluster.api.new_namespace()
        self.answers = {"sync": {"attachments": [config_map("a", k="1")]}}

    def answer(self, route, request):
        hook = route.rpartition("/")[2]
        self.requests.append((hook, request))
        answer = self.answers[hook]
        answer = answer(request) if callable(answer) else answer
        return answer if isinstance(answer, tuple) else (200, answer)

    def start(self, entry=None, scope=None, **options):
        """Applies the config and opts the namespace in. `entry` and `scope` add keys to the decorator and the scope."""
        entry = {"controller": manifest(self.name, self.url, **options), **(entry or {})}
        self.cluster.apply(config_of(self.name, entry, **(scope or {})))
        self.cluster.api.label(self.ns, **{self.name: "true"})

    def reply(self, answer):
        """Sets the answer of the sync hook, and changes the namespace so that the hook is called again."""
        self.answers["sync"] = answer
        self.cluster.api.label(self.ns, poke=unique("poke"))

    def data(self):
        """Returns the data of each ConfigMap in the namespace, by name."""
        return {obj["metadata"]["name"]: obj.get("data") for obj in self.cluster.api.items("configmaps", self.ns)}

    def event(self, text):
        """Waits for an Event in the namespace whose message contains `text`."""
        eventually(lambda: any(text in event["message"] for event in self.cluster.api.items("events", self.ns)))

    def meta(self):
        return self.cluster.api.get("namespaces", None, self.ns)["metadata"]
