"""How the config reads a Metacontroller DecoratorController: the fields that it refuses, and the hooks' addresses."""

import json

import pytest

from nsgate.core.base.errors import Problem
from support import config

NAMESPACES = {"apiVersion": "v1", "resource": "namespaces"}


def config_with(hooks=("sync",), hook=None, **spec):
    """Returns a config with one decorator. `hook` is merged into each hook, and `spec` into the manifest's spec."""
    spec = {
        "resources": [NAMESPACES],
        "attachments": [{"apiVersion": "v1", "resource": "configmaps", "updateStrategy": {"method": "InPlace"}}],
        "hooks": {key: {"webhook": {"url": f"http://x/d/{key}", "timeout": "2s"}, **(hook or {})} for key in hooks},
        **spec,
    }
    manifest = {
        "apiVersion": "metacontroller.k8s.io/v1alpha1",
        "kind": "DecoratorController",
        "metadata": {"name": "d"},
        "spec": spec,
    }
    scopes = [{"name": "a", "namespaces": {"selector": "a=true"}}]
    return config(json.dumps({"version": 1, "scopes": scopes, "decorators": [{"scope": "a", "controller": manifest}]}))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"hook": {"webhook": {"url": "http://x", "etag": {}}}}, "webhook.etag: nsgate does not support this field"),
        ({"hooks": ("sync", "preUpdateChild")}, "hooks.preUpdateChild: nsgate does not support this field"),
        ({"hooks": ("sync", "customize")}, "related: is required with a customize hook"),
        ({"attachments": [NAMESPACES]}, "is cluster-scoped"),
        ({"childResources": []}, "is not a field of a DecoratorController"),
        ({"resources": [{"apiVersion": "v1", "resource": "pods"}]}, 'add those to the resources of scope "a"'),
    ],
)
def test_what_is_not_supported_is_refused_by_name(change, message):
    with pytest.raises(Problem, match=message):
        config_with(**change)


@pytest.mark.parametrize(
    ("webhook", "address"),
    [
        ({"url": "http://profiles/sync"}, "http://profiles.kubeflow/sync"),
        ({"url": "https://hooks.example.com:8443/sync"}, "https://hooks.example.com:8443/sync"),
        ({"service": {"name": "profiles", "namespace": "other"}, "path": "/sync"}, "http://profiles.other:80/sync"),
    ],
)
def test_a_hook_is_addressed_by_url_or_service(webhook, address):
    [decorator] = config_with(hook={"webhook": webhook}).decorators
    assert decorator.controller.spec.hooks.sync.webhook.address("kubeflow") == address
