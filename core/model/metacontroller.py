"""Metacontroller's two manifests, as far as nsgate supports them. Any other field is refused by name."""

import json
import re
from collections.abc import Callable
from functools import cached_property
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, PrivateAttr, StrictBool, model_serializer, model_validator

from nsgate.core.base.durations import seconds_of
from nsgate.core.base.yamlio import Json
from nsgate.core.kube import resources
from nsgate.core.kube.selector import SUBDOMAIN, Term
from nsgate.core.model.endpoints import Endpoint
from nsgate.core.model.fields import (
    Duration,
    Expression,
    FieldError,
    LabelKey,
    LabelSelector,
    Model,
    Name,
    Text,
    matching,
    refuse_repeats,
)

KINDS = ("DecoratorController", "CompositeController")
_API_VERSION = re.compile(r"([a-z0-9][-a-z0-9.]*/)?v[0-9][a-z0-9]*")


def _url(text: str) -> str:
    parts = urlsplit(text)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("must be an http:// or https:// URL")
    if parts.username or parts.password:
        raise ValueError("must hold no credentials: the config is stored in a ConfigMap")
    return text


class Service(Model):
    name: Name
    namespace: Name
    port: int = Field(80, ge=1, le=65535, strict=True)
    protocol: Literal["http", "https"] = "http"


class Webhook(Model):
    url: Annotated[Text, AfterValidator(_url)] | None = None
    service: Service | None = None
    path: Annotated[Text, AfterValidator(matching(re.compile(r"/\S*"), 'a path: start it with "/"'))] | None = None
    timeout: Duration = "10s"
    response_un_marshall_mode: Literal["loose", "strict"] | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.url and not (self.service and self.path):
            raise ValueError("needs a url, or a service and a path")
        return self

    @property
    def seconds(self) -> float:
        return seconds_of(self.timeout)

    def address(self, hook_namespace: str | None) -> str:
        """A bare Service name in a URL relies on running beside it; `hook_namespace` says where that is."""
        if self.service and not self.url:
            return (
                f"{self.service.protocol}://{self.service.name}.{self.service.namespace}:{self.service.port}{self.path}"
            )
        parts = urlsplit(self.url or "")
        if hook_namespace and (host := parts.hostname or "") != "localhost" and not set(host) & set(".:"):
            parts = parts._replace(netloc=f"{host}.{hook_namespace}" + (f":{parts.port}" if parts.port else ""))
        return parts.geturl()


class Hook(Model):
    version: Literal["v1", "v2"] = "v1"
    webhook: Webhook | None = None
    python: Annotated[Text, AfterValidator(matching(re.compile(r"[A-Za-z]\w*"), "a function's name"))] | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if bool(self.webhook) == bool(self.python):
            raise ValueError("needs either webhook or python")
        return self

    @property
    def is_strict(self) -> bool:
        mode = self.webhook and self.webhook.response_un_marshall_mode
        return mode == "strict" if mode else self.version == "v2"


class Hooks(Model):
    sync: Hook
    finalize: Hook | None = None
    customize: Hook | None = None


class AnnotationExpression(Expression):
    values: tuple[Text, ...] = ()


class AnnotationSelector(Model):
    match_annotations: dict[LabelKey, Text] = Field(default_factory=dict)
    match_expressions: tuple[AnnotationExpression, ...] = ()


class ResourceRule(Model):
    api_version: Annotated[Text, AfterValidator(matching(_API_VERSION, "an apiVersion such as apps/v1"))]
    resource: Name

    @property
    def name(self) -> str:
        return resources.join(self.resource, self.api_version.rpartition("/")[0])

    @property
    def pinned(self) -> str:
        """What `Discovery.find` takes for this very version."""
        return f"{self.name}@{self.api_version}"

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not (resources.is_cluster_scoped(self.name) and isinstance(self, ParentRule)):
            resources.resource_name(self.name)
        return self


class ParentRule(ResourceRule):
    label_selector: LabelSelector = LabelSelector()
    annotation_selector: AnnotationSelector = AnnotationSelector()
    ignore_status_changes: StrictBool = False
    revision_history: Json = Field(default_factory=dict)  # no history is kept: every field rolls

    def matches(self, meta: Json) -> bool:
        selector = self.annotation_selector
        terms = [Term(key, "In", (value,)) for key, value in selector.match_annotations.items()]
        terms += [Term(each.key, each.operator, each.values) for each in selector.match_expressions]
        return all(term.matches(meta.get("annotations") or {}) for term in terms) and all(
            term.matches(meta.get("labels") or {}) for term in self.label_selector.terms
        )


class ConditionCheck(Model):
    type: Text
    status: Text | None = None
    reason: Text | None = None

    def holds(self, obj: Json) -> bool:
        wanted = self.model_dump(exclude_none=True).items()
        return any(wanted <= each.items() for each in (obj.get("status") or {}).get("conditions") or ())


class StatusChecks(Model):
    conditions: tuple[ConditionCheck, ...] = ()


class UpdateStrategy(Model):
    status_checks: StatusChecks = StatusChecks()
    method: Literal["OnDelete", "Recreate", "InPlace", "RollingRecreate", "RollingInPlace"] = "OnDelete"


class ChildRule(ResourceRule):
    update_strategy: UpdateStrategy = UpdateStrategy()


class Spec(Model):
    resources: tuple[ParentRule, ...] = ()
    attachments: tuple[ChildRule, ...] = ()
    parent_resource: ParentRule | None = None
    child_resources: tuple[ChildRule, ...] = ()
    generate_selector: StrictBool = False
    resync_period_seconds: int | None = Field(None, ge=0, le=1 << 31, strict=True)
    hooks: Hooks
    endpoint_configs: tuple[Endpoint, ...] = ()


class Manifest(Model):
    api_version: Literal["metacontroller.k8s.io/v1alpha1"]
    kind: Literal["DecoratorController", "CompositeController"]
    metadata: Json
    spec: Spec
    status: Json = Field(default_factory=dict)  # as `kubectl get` prints it
    _raw: Json = PrivateAttr()

    @model_validator(mode="wrap")
    @classmethod
    def _keep_raw(cls, data: Any, validate: Callable[[Any], Self]) -> Self:
        if isinstance(data, str):
            raise ValueError("names a file, which only `nsgate manifests` can read; put the manifest itself here")
        manifest = validate(data)
        if isinstance(data, dict):
            manifest._raw = json.loads(json.dumps(data))
        manifest._check()
        return manifest

    @model_serializer
    def _dump(self) -> Json:
        return self._raw

    def _check(self) -> None:
        if not (isinstance(name := self.metadata.get("name"), str) and SUBDOMAIN.fullmatch(name)):
            raise FieldError("needs a name of lower-case letters, digits, dashes and dots", "metadata")
        foreign = (
            ("resources", "attachments")
            if self.is_composite
            else ("parentResource", "childResources", "generateSelector")
        )
        for key in self._raw["spec"].keys() & foreign:
            raise FieldError(f"is not a field of a {self.kind}", "spec", key)
        if not self.parents:
            raise FieldError(f"needs {'a parentResource' if self.is_composite else 'resources'}", "spec")
        refuse_repeats([rule.name for rule in self.parents], "spec", "resources")
        refuse_repeats(
            [rule.name for rule in self.children], "spec", "childResources" if self.is_composite else "attachments"
        )
        if not self.is_composite:
            return
        if self.parents[0].name == "namespaces" and not self.spec.generate_selector:
            raise FieldError("must be true, as a Namespace has no selector of its own", "spec", "generateSelector")

    @property
    def raw(self) -> Json:
        return self._raw

    @property
    def is_composite(self) -> bool:
        return self.kind == "CompositeController"

    @cached_property
    def parents(self) -> tuple[ParentRule, ...]:
        return (self.spec.parent_resource,) if self.spec.parent_resource else self.spec.resources

    @cached_property
    def children(self) -> tuple[ChildRule, ...]:
        return self.spec.attachments + self.spec.child_resources
