"""One entry of the config's `scopes`: a set of namespaces, and what nsgate does in each of them."""

import re
from collections.abc import Callable
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PrivateAttr,
    WithJsonSchema,
    model_serializer,
    model_validator,
)

from nsgate.core.base.errors import quote
from nsgate.core.kube import resources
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
from nsgate.core.model.tags import Tag, TagField

_ROLE = re.compile(r"[A-Za-z0-9][-A-Za-z0-9_.:]{0,252}")
_FINALIZER = re.compile(r"[-A-Za-z0-9_./*?]{1,317}")
_BRAKE = re.compile(r"[1-9][0-9]{0,5}|[1-9]?[0-9]%")

WatchMode = Literal["tagged", "namespaced"]
ResourceName = Annotated[Text, AfterValidator(resources.any_resource_name)]
_FinalizerGlob = Annotated[Text, AfterValidator(matching(_FINALIZER, "a finalizer or glob"))]
_BrakeLimit = Annotated[
    Text,
    AfterValidator(matching(_BRAKE, "a number of namespaces such as 10, or a share such as 25%")),
    WithJsonSchema({"type": ["string", "integer"]}),
]


class Resource(Model):
    """A namespaced kind that the scope's operator works on. The entry may be written as just the name."""

    name: ResourceName = Field(description="The resource, written `plural.group`, such as `deployments.apps`.")
    watch: WatchMode | None = Field(None, description="Replaces the scope's `watch` for this resource.")
    allow_reading_all: Boolean = Field(
        False, description="Must be true to tag Secrets, because tagging lets nsgate read every Secret in the cluster."
    )
    optional: Boolean = Field(False, description="If true, it is no problem when the resource's CRD is not installed.")
    # `needs` works out the default.
    finalizers: Boolean | None = Field(
        None,
        description="Whether the operator puts finalizers on this kind, and so a drain must read it; by default "
        "true, except for Secrets in most scopes that the controller does not serve.",
    )

    @model_serializer(mode="wrap")
    def _shorten(self, dump: Callable[[Self], Any]) -> Any:
        has_other_keys = self.watch or self.allow_reading_all or self.optional or self.finalizers is not None
        return dump(self) if has_other_keys else self.name

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.optional and (mistake := resources.version_mistake(self.name)):
            raise FieldError(mistake, "name")
        return self


class Grant(Model):
    """A RoleBinding that the keeper makes in every member namespace."""

    cluster_role: Annotated[Text, AfterValidator(matching(_ROLE, "a ClusterRole's name"))] = Field(
        description="The ClusterRole to bind, which you create yourself."
    )
    service_account: Account = Field(description="The ServiceAccount that gets the role, written `namespace/name`.")


class Drain(Model):
    """What a namespace that has opted out waits for, before it loses its tags and grants."""

    finalizers: tuple[_FinalizerGlob, ...] = Field(
        (),
        description="Finalizers, or globs of them, that keep the namespace served until the operator has removed them.",
    )
    objects: tuple[ResourceName, ...] | None = Field(
        None,
        description="Kinds from `resources` whose objects keep the namespace served until they are deleted; by "
        "default all the custom kinds if the scope has `viewers`, and otherwise none.",
    )
    timeout: Duration | None = Field(
        None,
        description="How long to wait for the finalizers, such as `90s` or `1h30m`; the wait for `objects` "
        "never times out.",
    )

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.finalizers and self.objects is None:
            raise ValueError("names nothing to wait for; give finalizers or objects")
        refuse_repeats(list(self.objects or ()), "objects")
        return self


class Viewer(Sharding):
    """An operator that reads the scope through the proxy. The entry may be written as just the ServiceAccount."""

    service_account: Account = Field(description="The operator's ServiceAccount, written `namespace/name`.")

    @model_serializer(mode="wrap")
    def _shorten(self, dump: Callable[[Self], Any]) -> Any:
        if not self.sharded:
            return self.service_account
        return {"serviceAccount": self.service_account, **dump(self)}


def _expand_resource(value: Any) -> Any:
    return value if isinstance(value, dict) else {"name": resources.resource_name(as_text(value))}


def _expand_viewer(value: Any) -> Any:
    return value if isinstance(value, dict) else {"serviceAccount": account_name(as_text(value))}


_ResourceOrName = Annotated[Resource, BeforeValidator(_expand_resource, json_schema_input_type=str | Resource)]
_ViewerOrAccount = Annotated[Viewer, BeforeValidator(_expand_viewer, json_schema_input_type=str | Viewer)]


class Scope(Model):
    """A set of member namespaces, with the operators that work there, their kinds and their rights."""

    name: Name = Field(description="The scope's name, of lower-case letters, digits and `-`.")
    namespaces: Namespaces = Field(description="The rule that says which namespaces are members.")
    resources: tuple[_ResourceOrName, ...] = Field(
        (),
        description="The namespaced resources that the operator works on, which are required unless a decorator uses "
        "the scope.",
    )
    given_tag: TagField | None = Field(
        None,
        alias="tag",
        description="The label that objects in member namespaces get, as `key=value`; by default "
        "`scope.nsgate.dev/NAME=true`.",
    )
    watch: WatchMode = Field(
        "tagged",
        description="Whether objects are tagged and watched cluster-wide (`tagged`), or watched in each member "
        "(`namespaced`).",
    )
    failure_policy: Literal["Ignore", "Fail"] = Field(
        "Ignore",
        description="With `Fail`, a write of an untagged object in a member namespace is refused while the webhook is "
        "down.",
    )
    engine: Literal["webhook", "policy"] = Field(
        "webhook",
        description="Whether new objects are tagged by nsgate's `webhook`, or by a MutatingAdmissionPolicy (`policy`).",
    )
    opt_in: Literal["open", "restricted"] = Field(
        "open",
        description="With `restricted`, moving a namespace into or out of the scope needs the verb `join` on the "
        "scope.",
    )
    # `needs` works out the default.
    given_controller: Boolean | None = Field(
        None,
        alias="controller",
        description="Whether `nsgate-controller` serves the scope; by default true, unless it has viewers and no "
        "tagged kind.",
    )
    grants: tuple[Grant, ...] = Field((), description="The roles to bind in each member namespace.")
    drain: Drain | None = Field(
        None, description="What a namespace that opts out waits for, before it loses its tags and grants."
    )
    given_viewers: tuple[_ViewerOrAccount, ...] = Field(
        (),
        alias="viewers",
        description="The ServiceAccounts, written `namespace/name`, that may read the scope through the proxy.",
    )
    brake: _BrakeLimit | None = Field(
        None, description="The most namespaces that one edit may move without `nsgate confirm`, such as `10` or `25%`."
    )
    adopted: tuple[Adoption, ...] = Field(
        (), description="What `nsgate adopt` has stored about each operator in the scope; change it by adopting again."
    )

    # Decorators and controllers are listed at the top of the config, and `Config` hands each scope its own.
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
        return {decorator.finalizer for decorator in self.decorators if decorator.finalizer}

    @cached_property
    def tag(self) -> Tag:
        return self.given_tag or Tag(install.TAG_PREFIX + self.name, "true")

    @cached_property
    def tagged(self) -> tuple[str, ...]:
        """The resources whose objects get the scope's label (the tag)."""
        return tuple(resource.name for resource in self.resources if (resource.watch or self.watch) == "tagged")

    @cached_property
    def namespaced(self) -> tuple[str, ...]:
        """The resources that get no tag, and are watched in each member separately."""
        return tuple(resource.name for resource in self.resources if resource.name not in self.tagged)

    @cached_property
    def custom_kinds(self) -> tuple[str, ...]:
        return tuple(resource.name for resource in self.resources if resources.is_custom(resource.name))

    @cached_property
    def viewers(self) -> tuple[str, ...]:
        """The viewers' ServiceAccounts, each written namespace/name."""
        return tuple(viewer.service_account for viewer in self.given_viewers)

    @cached_property
    def viewer_names(self) -> list[str]:
        """The viewers' usernames, as the API server reports them."""
        return [install.account_username(account) for account in self.viewers]

    @cached_property
    def sharded(self) -> dict[str, Viewer]:
        """The viewers that are sharded, by username."""
        sharded = [viewer for viewer in self.given_viewers if viewer.sharded]
        return {install.account_username(viewer.service_account): viewer for viewer in sharded}

    def adoption_of(self, account: str) -> Adoption | None:
        for adoption in self.adopted:
            if account in adoption.accounts:
                return adoption
        return None

    @property
    def drains(self) -> bool:
        """Whether a namespace that leaves stays served for a time: for `drain`, or for nsgate's own finalizers.

        A scope with viewers always drains, because the proxy reads a namespace once more as it leaves.
        """
        return bool(self.drain or self.viewers or self.decorator_finalizers or self.controllers)

    @cached_property
    def drain_objects(self) -> tuple[str, ...]:
        """The kinds whose objects the operator must never see vanish. Any such object holds a drain."""
        if self.drain and self.drain.objects is not None:
            return self.drain.objects
        return self.custom_kinds if self.viewers else ()

    def is_unlisted_custom_kind(self, resource: str) -> bool:
        """Whether a resource would hold a drain by default, had it been listed under `resources`."""
        drains_by_default = bool(self.viewers) and (not self.drain or self.drain.objects is None)
        return drains_by_default and resources.is_custom(resource) and resource not in self.custom_kinds

    @property
    def tags_while_draining(self) -> bool:
        """Whether objects in a draining namespace still get the tag, without which the operator would not see them."""
        return bool(self.viewers or self.drain_objects)

    @model_validator(mode="after")
    def _check(self) -> Self:
        refuse_repeats([resource.name for resource in self.resources], "resources")
        refuse_repeats([f"{grant.cluster_role} for {grant.service_account}" for grant in self.grants], "grants")
        for index, resource in enumerate(self.resources):
            if resource.name in self.tagged:
                _check_tagged_resource(resource, index)
        refuse_repeats(list(self.viewers), "viewers")
        refuse_repeats([adoption.name for adoption in self.adopted], "adopted")
        self._check_drain_objects()
        self._check_live_list()
        self._check_opt_in()
        return self

    def _check_drain_objects(self) -> None:
        for index, name in enumerate(self.drain_objects):
            if name not in (*self.tagged, *self.namespaced):
                message = f"{quote(name)} is not among the scope's resources; add it there too"
                raise FieldError(message, "drain", "objects", index)

    def _check_live_list(self) -> None:
        """Refuses the keys that need the API server to know the members, as it cannot read a live list."""
        if not self.namespaces.live_list:
            return
        live_list = "holding, which makes a live list" if self.namespaces.holding else "a live list"
        if self.engine == "policy":
            message = f"cannot be policy with {live_list}, which only the webhook can read; use webhook"
            raise FieldError(message, "engine")
        if self.failure_policy == "Fail":
            message = (
                f"cannot be Fail with {live_list}: the API server cannot read the list, so an outage would "
                "block writes in namespaces that are not on it; use Ignore"
            )
            raise FieldError(message, "failurePolicy")

    def _check_opt_in(self) -> None:
        rule = self.namespaces
        if self.opt_in == "restricted" and not rule.selector and rule.names is None:
            way_in = "create the kinds under holding" if rule.holding else "edit the list's ConfigMap"
            message = f"guards a selector or names, and this scope has neither; restrict who may {way_in} instead"
            raise FieldError(message, "optIn")


def _check_tagged_resource(resource: Resource, index: int) -> None:
    """Refuses to tag a kind if that would give nsgate more rights than the user can have meant."""
    alternative = f"write {{name: {resource.name}, watch: namespaced}}"
    if resource.name == "secrets" and not resource.allow_reading_all:
        message = (
            f"tagging Secrets lets nsgate read every Secret in the cluster; {alternative}, "
            "or accept that with {name: secrets, allowReadingAll: true}"
        )
        raise FieldError(message, "resources", index)
    if resource.finalizers is False:
        message = "cannot be false for a tagged kind, which the keeper reads anyway; remove the key"
        raise FieldError(message, "resources", index, "finalizers")
    _, group = resources.split(resource.name)
    if group == "rbac.authorization.k8s.io":
        raise FieldError(f"tagging RBAC needs the right to escalate; {alternative}", "resources", index)
