"""Metacontroller's DecoratorController and CompositeController, as far as nsgate supports them.

A decorator in the config holds one such manifest. Any field that is not modelled here is refused by name.
"""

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
_PATH = re.compile(r"/\S*")
_FUNCTION = re.compile(r"[A-Za-z]\w*")
_DECORATOR_ONLY_KEYS = ("resources", "attachments")
_COMPOSITE_ONLY_KEYS = ("parentResource", "childResources", "generateSelector")


def _check_url(text: str) -> str:
    parts = urlsplit(text)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("must be an http:// or https:// URL")
    if parts.username or parts.password:
        raise ValueError("must hold no credentials: the config is stored in a ConfigMap")
    return text


class Service(Model):
    """The Service behind which a hook runs."""

    name: Name = Field(description="The Service's name.")
    namespace: Name = Field(description="The Service's namespace.")
    port: int = Field(80, ge=1, le=65535, strict=True, description="The Service's port.")
    protocol: Literal["http", "https"] = Field("http", description="The protocol that the hook speaks.")


class Webhook(Model):
    """A hook that is called over HTTP."""

    url: Annotated[Text, AfterValidator(_check_url)] | None = Field(
        None, description="The hook's whole URL, in place of `service` and `path`."
    )
    service: Service | None = Field(None, description="The Service behind which the hook runs.")
    path: Annotated[Text, AfterValidator(matching(_PATH, 'a path: start it with "/"'))] | None = Field(
        None, description="The hook's path on that Service."
    )
    timeout: Duration = Field("10s", description="How long to wait for a reply.")
    response_un_marshall_mode: Literal["loose", "strict"] | None = Field(
        None,
        description="With `strict`, a reply with an unknown field is an error; by default that is so for a `v2` hook.",
    )

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.url and not (self.service and self.path):
            raise ValueError("needs a url, or a service and a path")
        return self

    @property
    def seconds(self) -> float:
        return seconds_of(self.timeout)

    def address(self, hook_namespace: str | None) -> str:
        """The URL to call.

        A bare Service name in a URL resolves only in that Service's namespace, so `hook_namespace` is added to it.
        """
        service = self.service
        if service and not self.url:
            return f"{service.protocol}://{service.name}.{service.namespace}:{service.port}{self.path}"
        parts = urlsplit(self.url or "")
        host = parts.hostname or ""
        is_bare_name = host != "localhost" and "." not in host and ":" not in host
        if hook_namespace and is_bare_name:
            port = f":{parts.port}" if parts.port else ""
            parts = parts._replace(netloc=f"{host}.{hook_namespace}{port}")
        return parts.geturl()


class Hook(Model):
    """One hook, which is either a webhook or a Python function."""

    version: Literal["v1", "v2"] = Field(
        "v1", description="The version of Metacontroller's protocol that the hook speaks."
    )
    webhook: Webhook | None = Field(None, description="Where to call the hook over HTTP.")
    python: Annotated[Text, AfterValidator(matching(_FUNCTION, "a function's name"))] | None = Field(
        None,
        description="The name of a function in the module that the decorator's `--hooks` gives, in place of `webhook`.",
    )

    @model_validator(mode="after")
    def _check(self) -> Self:
        if bool(self.webhook) == bool(self.python):
            raise ValueError("needs either webhook or python")
        return self

    @property
    def is_strict(self) -> bool:
        """Whether an unknown field in the hook's reply is an error."""
        if self.webhook and self.webhook.response_un_marshall_mode:
            return self.webhook.response_un_marshall_mode == "strict"
        return self.version == "v2"


class Hooks(Model):
    """The hooks of one decorator."""

    sync: Hook = Field(description="The hook that says which attachments a parent should have.")
    finalize: Hook | None = Field(
        None,
        description="The hook that is called in place of `sync` once a parent is being deleted or is no longer "
        "selected.",
    )
    customize: Hook | None = Field(
        None, description="The hook that says which related objects the other hooks are sent."
    )


class AnnotationExpression(Expression):
    """One test on an annotation."""

    values: tuple[Text, ...] = Field((), description="The values for `In` and `NotIn`.")


class AnnotationSelector(Model):
    """A selector like a label selector, but on annotations."""

    match_annotations: dict[LabelKey, Text] = Field(
        default_factory=dict, description="The annotations that must be present, with these values."
    )
    match_expressions: tuple[AnnotationExpression, ...] = Field(
        (), description="Further tests on annotations, which must all hold."
    )

    @property
    def terms(self) -> list[Term]:
        terms = [Term(key, "In", (value,)) for key, value in self.match_annotations.items()]
        for expression in self.match_expressions:
            terms.append(Term(expression.key, expression.operator, expression.values))
        return terms


class ResourceRule(Model):
    """Names the resource of a decorator's parents or attachments."""

    api_version: Annotated[Text, AfterValidator(matching(_API_VERSION, "an apiVersion such as apps/v1"))] = Field(
        description="The resource's group and version, such as `apps/v1`."
    )
    resource: Name = Field(description="The resource's plural, such as `deployments`.")

    @property
    def name(self) -> str:
        """The resource, written plural.group."""
        group = self.api_version.rpartition("/")[0]
        return resources.join(self.resource, group)

    @property
    def pinned(self) -> str:
        """The name by which `Discovery.find` gives this very version of the resource."""
        return f"{self.name}@{self.api_version}"

    @model_validator(mode="after")
    def _check(self) -> Self:
        is_cluster_scoped_parent = isinstance(self, ParentRule) and resources.is_cluster_scoped(self.name)
        if not is_cluster_scoped_parent:
            resources.resource_name(self.name)  # raises for a resource that cannot be in a scope
        return self


class ParentRule(ResourceRule):
    """Says which objects of one resource are parents."""

    label_selector: LabelSelector = Field(LabelSelector(), description="The labels that a parent must have.")
    annotation_selector: AnnotationSelector = Field(
        AnnotationSelector(), description="The annotations that a parent must have."
    )
    ignore_status_changes: StrictBool = Field(
        False, description="If true, a change of only a parent's status calls no hook."
    )
    revision_history: Json = Field(
        default_factory=dict,
        description="Accepted and ignored: nsgate keeps no history, so every change of a parent is rolled out.",
    )

    def matches(self, meta: Json) -> bool:
        """Whether the object with this metadata meets both selectors."""
        annotations = meta.get("annotations") or {}
        if not all(term.matches(annotations) for term in self.annotation_selector.terms):
            return False
        labels = meta.get("labels") or {}
        return all(term.matches(labels) for term in self.label_selector.terms)


class ConditionCheck(Model):
    """A condition that a child must have in its status."""

    type: Text = Field(description="The condition's type, such as `Ready`.")
    status: Text | None = Field(None, description="The status that the condition must have; by default any.")
    reason: Text | None = Field(None, description="The reason that the condition must have; by default any.")

    def holds(self, obj: Json) -> bool:
        """Whether one of the object's conditions has all the fields that this check gives."""
        wanted = self.model_dump(exclude_none=True).items()
        conditions = (obj.get("status") or {}).get("conditions") or ()
        return any(wanted <= condition.items() for condition in conditions)


class StatusChecks(Model):
    """What an updated child must pass before a rolling update goes on."""

    conditions: tuple[ConditionCheck, ...] = Field((), description="The conditions that the child must have.")


class UpdateStrategy(Model):
    """What is done about an attachment that differs from what the hook wants."""

    status_checks: StatusChecks = Field(
        StatusChecks(), description="What the updated children must pass before a rolling update changes the next one."
    )
    method: Literal["OnDelete", "Recreate", "InPlace", "RollingRecreate", "RollingInPlace"] = Field(
        "OnDelete",
        description="Whether the attachment is left, made again or updated; the rolling methods change one child at a "
        "time.",
    )


class ChildRule(ResourceRule):
    """Declares one resource of which the hooks may return objects."""

    update_strategy: UpdateStrategy = Field(
        UpdateStrategy(), description="What is done about an object that differs from what the hook wants."
    )


class Spec(Model):
    """The spec of a DecoratorController or of a CompositeController."""

    resources: tuple[ParentRule, ...] = Field((), description="The parents of a DecoratorController.")
    attachments: tuple[ChildRule, ...] = Field(
        (), description="The resources that a DecoratorController's hooks may return."
    )
    parent_resource: ParentRule | None = Field(None, description="The parents of a CompositeController.")
    child_resources: tuple[ChildRule, ...] = Field(
        (), description="The resources that a CompositeController's hooks may return."
    )
    generate_selector: StrictBool = Field(
        False,
        description="If true, a CompositeController finds children by a label with the parent's uid, and not by "
        "`spec.selector`.",
    )
    resync_period_seconds: int | None = Field(
        None,
        ge=0,
        le=1 << 31,
        strict=True,
        description="How often the sync hook is called for a parent although nothing has changed.",
    )
    hooks: Hooks = Field(description="The hooks to call.")
    endpoint_configs: tuple[Endpoint, ...] = Field((), description="The credentials for the hooks' hosts.")


class Manifest(Model):
    """A DecoratorController or a CompositeController, written as for Metacontroller."""

    api_version: Literal["metacontroller.k8s.io/v1alpha1"] = Field(description="Metacontroller's API version.")
    kind: Literal["DecoratorController", "CompositeController"] = Field(
        description="Which of Metacontroller's two kinds the manifest is."
    )
    metadata: Json = Field(description="The manifest's metadata, whose `name` is the decorator's name.")
    spec: Spec = Field(description="The parents, the attachments and the hooks.")
    status: Json = Field(
        default_factory=dict, description="Accepted and ignored, so that the output of `kubectl get` can be used."
    )

    _raw: Json = PrivateAttr()

    @property
    def raw(self) -> Json:
        """The manifest as the user wrote it, which is what hooks are sent and what the config stores."""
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

    @model_serializer
    def _dump(self) -> Json:
        return self._raw

    @model_validator(mode="wrap")
    @classmethod
    def _keep_raw(cls, data: Any, validate: Callable[[Any], Self]) -> Self:
        if isinstance(data, str):
            raise ValueError("names a file, which only `nsgate manifests` can read; put the manifest itself here")
        manifest = validate(data)
        if isinstance(data, dict):
            manifest._raw = json.loads(json.dumps(data))  # a deep copy, of plain JSON types
        manifest._check()
        return manifest

    def _check(self) -> None:
        name = self.metadata.get("name")
        if not (isinstance(name, str) and SUBDOMAIN.fullmatch(name)):
            raise FieldError("needs a name of lower-case letters, digits, dashes and dots", "metadata")

        other_kinds_keys = _DECORATOR_ONLY_KEYS if self.is_composite else _COMPOSITE_ONLY_KEYS
        for key in other_kinds_keys:
            if key in self._raw["spec"]:
                raise FieldError(f"is not a field of a {self.kind}", "spec", key)

        if not self.parents:
            raise FieldError("needs a parentResource" if self.is_composite else "needs resources", "spec")
        children_key = "childResources" if self.is_composite else "attachments"
        refuse_repeats([rule.name for rule in self.parents], "spec", "resources")
        refuse_repeats([rule.name for rule in self.children], "spec", children_key)

        if self.is_composite and self.parents[0].name == "namespaces" and not self.spec.generate_selector:
            raise FieldError("must be true, as a Namespace has no selector of its own", "spec", "generateSelector")
