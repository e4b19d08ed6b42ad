"""Names, paths and small documents that many tests need."""

import base64
import itertools
import json
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from nsgate.core.model.configfile import parse_config

ROOT = Path(__file__).parents[2]
SYSTEM_NS = "nsgate-system"
RBAC = "rbac.authorization.k8s.io"
ADMISSION = "/apis/admissionregistration.k8s.io/v1"
_numbers = itertools.count()


def config(text):
    """Parses the text of an nsgate config."""
    return parse_config(text, "config.yaml")


def scope_config(**scope):
    """Returns the text of a config with one scope, "a"."""
    scope = {"name": "a", "namespaces": {"selector": "a=on"}, "resources": ["configmaps"], **scope}
    return json.dumps({"version": 1, "scopes": [scope]})


def unique(prefix):
    return f"{prefix}-{next(_numbers)}"


def path(resource, namespace=None, name=None):
    """Returns the URL path of a resource such as "deployments.apps", in version v1."""
    plural, _, group = resource.partition(".")
    parts = [f"/apis/{group}/v1" if group else "/api/v1", namespace and f"namespaces/{namespace}", plural, name]
    return "/".join(filter(None, parts))


def labels(obj):
    return obj["metadata"].get("labels", {})


def pod_spec():
    return {"containers": [{"name": "c", "image": "none"}], "automountServiceAccountToken": False}


def deployment_spec(**pod):
    template = {"metadata": {"labels": {"app": "x"}}, "spec": {**pod_spec(), **pod}}
    return {"replicas": 0, "selector": {"matchLabels": {"app": "x"}}, "template": template}


def encoded(data):
    return base64.b64encode(data).decode()


def total(text, name, **wanted):
    """Returns the sum of a metric's samples that have the wanted labels."""
    lines = [line for line in text.splitlines() if line.startswith(name)]
    families = text_string_to_metric_families("\n".join(lines) + "\n")
    samples = itertools.chain.from_iterable(family.samples for family in families)
    return sum(sample.value for sample in samples if sample.name == name and wanted.items() <= sample.labels.items())
