"""One entry of the config's `scopes`."""

import re
from collections.abc import Callable
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainSerializer,
    PlainValidator,
    PrivateAttr,
    WithJsonSchema,
    model_serializer,
    model_validator,
)

from nsgate.core.base.errors import quote
from nsgate.core.kube import resources
from nsgate.core.kube.selector import parse_labels
from nsgate.core.model import install
from nsgate.core.model.adoptions import Adoption
from nsgate.core.model.canaries import Sharding
from nsgate.core.model.controllers import OwnController
from nsgate.core.model.decorators import Decorator
from nsgate.core.model.fields import (
    Account,
    Boolean,
    Duration,
    FieldError,
    Model,
    Name,
    Text,
    account_name,
    as_text,
    matching,
    refuse_repeats,
)
from nsgate.core.model.namespaces import Namespaces
from nsgate.core.model.tags import Tag

WatchMode = Literal["tagged", "namespaced"]
_ROLE = re.compile(r"[A-Za-z0-9][-A-Za-z0-9_.:]{0,252}")
_FINALIZER = re.compile(r"[-A-Za-z0-9_./*?]{1,317}")
_brake = matching(
    re.compile(r"[1-9][0-9]{0,5}|[1-9]?[0-9]%"), "a number of namespaces such as 10, or a share such as 25%"
)


ResourceName = Annotated[Text, AfterValidator(resources.any_resource_name)]


class Resource(Model):
    name: ResourceName
    watch: WatchMode | None = None
    allow_reading_all: Boolean = False
    optional: Boolean = False
    finalizers: Boolean | None = None  # whether the operator puts any on this kind; `needs` has the default

    @model_serializer(mode="wrap")
    def _shorten(self, dump: Callable[[Self], Any]) -> Any:
        has_keys = self.watch or self.allow_reading_all or self.optional or self.finalizers is not None
        return dump(self) if has_keys else self.name

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.optional and (mistake := resources.version_mistake(self.name)):
            raise FieldError(mistake, "name")
        return self


def _resource(value: Any) -> Any:
    return value if isinstance(value, dict) else {"name": resources.resource_name(as_text(value))}


def _tag(value: Any) -> Tag:
    labels = {} if isinstance(value, dict | list) else parse_labels(as_text(value))
    if len(labels) != 1 or not all(labels.values()):
        raise ValueError("must be one label with a value, written key=value")
    return Tag(*labels.popitem())


class Grant(Model):
    cluster_role: Annotated[Text, AfterValidator(matching(_ROLE, "a ClusterRole's name"))]
    service_account: Account


class Drain(Model):
    finalizers: tuple[Annotated[Text, AfterValidator(matching(_FINALIZER, "a finalizer or glob"))], ...] = ()
    objects: tuple[ResourceName, ...] | None = None
    timeout: Duration | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.finalizers and self.objects is None:
            raise ValueError("names nothing to wait for; give finalizers or objects")
        refuse_repeats(list(self.objects or ()), "objects")
        return self


class Viewer(Sharding):
    service_account: Account

    @model_serializer(mode="wrap")
    def _shorten(self, dump: Callable[[Self], Any]) -> Any:
        return {"serviceAccount": self.service_account, **dump(self)} if self.sharded else self.service_account


def _viewer(value: Any) -> Any:
    return value if isinstance(value, dict) else {"serviceAccount": account_name(as_text(value))}


class Scope(Model):
    name: Name
    namespaces: Namespaces
    resources: tuple[Annotated[Resource, BeforeValidator(_resource, json_schema_input_type=str | Resource)], ...] = ()
    given_tag: Annotated[Tag, PlainValidator(_tag, json_schema_input_type=str), PlainSerializer(str)] | None = Field(
        None, alias="tag"
    )
    watch: WatchMode = "tagged"
    failure_policy: Literal["Ignore", "Fail"] = "Ignore"
    engine: Literal["webhook", "policy"] = "webhook"
    opt_in: Literal["open", "restricted"] = "open"
    given_controller: Boolean | None = Field(None, alias="controller")  # `needs` has the default
    grants: tuple[Grant, ...] = ()
    drain: Drain | None = None
    given_viewers: tuple[Annotated[Viewer, BeforeValidator(_viewer, json_schema_input_type=str | Viewer)], ...] = Field(
        (), alias="viewers"
    )
    brake: Annotated[Text, AfterValidator(_brake), WithJsonSchema({"type": ["string", "integer"]})] | None = None
    adopted: tuple[Adoption, ...] = ()
    _decorators: tuple[Decorator, ...] = PrivateAttr(())
    _controllers: tuple[OwnController, ...] = PrivateAttr(())

    @property
    def controllers(self) -> tuple[OwnController, ...]:
        return self._controllers

    @property
    def decorators(self) -> tuple[Decorator, ...]:
        return self._decorators

    @property
    def decorator_finalizers(self) -> set[str]:
        return {each.finalizer for each in self.decorators if each.finalizer}

    @property
    def drains(self) -> bool:
        """Whether a namespace that leaves is held for a time: by `drain`, or for a clean-up of nsgate's.

        A scope with viewers always drains, because the proxy reads a namespace once more as it leaves.
        """
        return bool(self.drain or self.viewers or self.decorator_finalizers or self.controllers)

    def adoption_of(self, account: str) -> Adoption | None:
        return next((adoption for adoption in self.adopted if account in adoption.accounts), None)

    @cached_property
    def custom_kinds(self) -> tuple[str, ...]:
        return tuple(resource.name for resource in self.resources if resources.is_custom(resource.name))

    @cached_property
    def drain_objects(self) -> tuple[str, ...]:
        """The kinds whose objects the operator must never see vanish. Any such object holds a drain."""
        if self.drain and self.drain.objects is not None:
            return self.drain.objects
        return self.custom_kinds if self.viewers else ()

    def is_unlisted_custom_kind(self, resource: str) -> bool:
        """Whether a resource would hold a drain by default, had it been listed under `resources`."""
        is_default = bool(self.viewers) and (not self.drain or self.drain.objects is None)
        return is_default and resources.is_custom(resource) and resource not in self.custom_kinds

    @property
    def tags_while_draining(self) -> bool:
        """Whether a draining namespace is tagged as a member is, because an operator sees only what has the tag."""
        return bool(self.viewers or self.drain_objects)

    @cached_property
    def tag(self) -> Tag:
        return self.given_tag or Tag(install.TAG_PREFIX + self.name, "true")

    @cached_property
    def viewers(self) -> tuple[str, ...]:
        return tuple(each.service_account for each in self.given_viewers)

    @cached_property
    def sharded(self) -> dict[str, Viewer]:
        """By username."""
        return {install.account_username(each.service_account): each for each in self.given_viewers if each.sharded}

    @cached_property
    def viewer_names(self) -> list[str]:
        return list(map(install.account_username, self.viewers))

    @cached_property
    def tagged(self) -> tuple[str, ...]:
        return tuple(each.name for each in self.resources if (each.watch or self.watch) == "tagged")

    @cached_property
    def namespaced(self) -> tuple[str, ...]:
        return tuple(each.name for each in self.resources if each.name not in self.tagged)

    @model_validator(mode="after")
    def _check(self) -> Self:
        refuse_repeats([each.name for each in self.resources], "resources")
        refuse_repeats([f"{g.cluster_role} for {g.service_account}" for g in self.grants], "grants")
        for index, resource in enumerate(self.resources):
            if resource.name not in self.tagged:
                continue
            instead = f"write {{name: {resource.name}, watch: namespaced}}"
            if resource.name == "secrets" and not resource.allow_reading_all:
                raise FieldError(
                    f"tagging Secrets lets nsgate read every Secret in the cluster; {instead}, "
                    "or accept that with {name: secrets, allowReadingAll: true}",
                    "resources",
                    index,
                )
            if resource.finalizers is False:
                message = "cannot be false for a tagged kind, which the keeper reads anyway; remove the key"
                raise FieldError(message, "resources", index, "finalizers")
            if resources.split(resource.name)[1] == "rbac.authorization.k8s.io":
                raise FieldError(f"tagging RBAC needs the right to escalate; {instead}", "resources", index)
        refuse_repeats(list(self.viewers), "viewers")
        refuse_repeats([adoption.name for adoption in self.adopted], "adopted")
        for index, name in enumerate(self.drain_objects):
            if name not in (*self.tagged, *self.namespaced):
                message = f"{quote(name)} is not among the scope's resources; add it there too"
                raise FieldError(message, "drain", "objects", index)
        live = "holding, which makes a live list" if self.namespaces.holding else "a live list"
        if self.engine == "policy" and self.namespaces.live_list:
            raise FieldError(f"cannot be policy with {live}, which only the webhook can read; use webhook", "engine")
        if self.failure_policy == "Fail" and self.namespaces.live_list:
            raise FieldError(
                f"cannot be Fail with {live}: the API server cannot read the list, so an outage would "
                "block writes in namespaces that are not on it; use Ignore",
                "failurePolicy",
            )
        if self.opt_in == "restricted" and not self.namespaces.selector and self.namespaces.names is None:
            way_in = "create the kinds under holding" if self.namespaces.holding else "edit the list's ConfigMap"
            message = f"guards a selector or names, and this scope has neither; restrict who may {way_in} instead"
            raise FieldError(message, "optIn")
        return self
