"""The values of an install: how its processes run, such as their image and replicas. The config says what they do.

These are the Helm chart's values, and `nsgate manifests --values` takes the same. The models have no docstrings, as
those would be copied into the chart's schema.
"""

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, WithJsonSchema

from nsgate.core.base.files import read_bytes
from nsgate.core.base.yamlio import Json, load_yaml
from nsgate.core.kube.selector import label_value
from nsgate.core.model import install
from nsgate.core.model.configfile import MAX_BYTES, load_document
from nsgate.core.model.fields import Boolean, LabelKey, Model, Text, matching
from nsgate.core.model.validation import origin_in, validate

_Port = Annotated[int, Field(ge=1025, le=65535, strict=True)]
_Labels = dict[LabelKey, Annotated[Text, AfterValidator(label_value)]]
_Quantity = Annotated[Any, WithJsonSchema({"type": ["string", "number"]})]


class _Switch(Model):
    enabled: Boolean = False


class _Named(Model):
    name: Text


class _Resources(Model):
    requests: dict[str, _Quantity] = Field(default_factory=dict)
    limits: dict[str, _Quantity] = Field(default_factory=dict)


class _Process(Model):
    replicas: int = Field(ge=0, le=1000, strict=True)
    resources: _Resources


class _Webhook(_Process):
    port: _Port = install.TLS_PORT
    health_port: _Port = install.HEALTH_PORT


def _sized(replicas: int, cpu: str, memory: str, memory_limit: str) -> Json:
    """Returns a process's default replicas and resources. docs/performance.md has the measurements behind them."""
    resources = {"requests": {"cpu": cpu, "memory": memory}, "limits": {"memory": memory_limit}}
    return {"replicas": replicas, "resources": resources}


class Values(Model):
    image: Annotated[Text, AfterValidator(matching(re.compile(r"\S+"), "an image reference"))] = install.DEFAULT_IMAGE
    image_pull_policy: Literal["", "Always", "IfNotPresent", "Never"] = ""
    image_pull_secrets: tuple[_Named, ...] = ()
    labels: _Labels = Field(default_factory=dict)
    priority_class_name: Text = ""
    node_selector: _Labels = Field(default_factory=dict)
    tolerations: tuple[Json, ...] = ()
    affinity: Json = Field(default_factory=dict)
    host_network: Boolean = False
    http_proxy: Text = ""
    https_proxy: Text = ""
    no_proxy: Text = ""
    webhook: _Webhook = _Webhook(**_sized(2, "100m", "96Mi", "512Mi"))
    proxy: _Process = _Process(**_sized(2, "50m", "224Mi", "512Mi"))
    keeper: _Process = _Process(**_sized(1, "50m", "192Mi", "512Mi"))
    controller: _Process = _Process(**_sized(1, "50m", "448Mi", "1Gi"))
    decorator: _Process = _Process(**_sized(1, "50m", "256Mi", "1Gi"))
    service_monitor: _Switch = _Switch()
    alerts: _Switch = _Switch()
    network_policy: _Switch = _Switch()
    flow_schema: _Switch = _Switch()
    cert_manager: _Switch = _Switch()

    @property
    def data(self) -> Json:
        """The values as plain data, under the keys that the chart has."""
        return self.model_dump(mode="json", by_alias=True)


def read_values(path: str) -> Values:
    """Reads a values file, which needs to hold only what differs from the defaults."""
    data = read_bytes(path, MAX_BYTES)
    is_empty = not load_yaml(data, path)
    if is_empty:
        return Values()
    document = load_document(data, path)
    merged = _merged(Values().data, document.value)
    return validate(Values, merged, origin_in(document, path))


def _merged(defaults: Any, given: Any) -> Any:
    """Merges values into their defaults as Helm does: key by key, and a null removes its key."""
    if not isinstance(defaults, dict) or not isinstance(given, dict):
        return given
    merged = dict(defaults)
    for key, value in given.items():
        merged[key] = _merged(defaults.get(key), value)
    return {key: value for key, value in merged.items() if value is not None}
