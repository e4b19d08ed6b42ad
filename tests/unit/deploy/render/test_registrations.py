import json

from nsgate.deploy.render.registrations import registrations
from support import SYSTEM_NS, config, scope_config


def test_a_scope_that_drains_for_a_decorator_tags_what_its_viewers_create():
    spec = {"resources": [{"apiVersion": "v1", "resource": "namespaces"}], "hooks": {"sync": {"python": "sync"}}}
    manifest = {"apiVersion": "metacontroller.k8s.io/v1alpha1", "kind": "DecoratorController", "spec": spec}
    for on_leave, expected in (("delete", True), ("keep", False)):
        decorator = {"scope": "a", "onLeave": on_leave, "controller": {**manifest, "metadata": {"name": "d"}}}
        text = json.dumps(json.loads(scope_config(viewers=["x/op"])) | {"decorators": [decorator]})
        names = [entry["name"] for entry in registrations(config(text), SYSTEM_NS)[0]["webhooks"]]
        assert ("draining.a.nsgate.dev" in names) == expected
