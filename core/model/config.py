"""The config's models. `configfile` reads and writes them."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, Literal, Self, get_args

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

from nsgate.core.base.errors import Problem, closest, quote
from nsgate.core.kube import resources
from nsgate.core.kube.selector import Labels, contradiction, parse_labels
from nsgate.core.model import install
from nsgate.core.model.adoptions import Adoption
from nsgate.core.model.canaries import Sharding
from nsgate.core.model.controllers import OwnController
from nsgate.core.model.decorators import Decorator
from nsgate.core.model.fields import (
    Account,
    Boolean,
    Duration,
    Misfit,
    Model,
    Name,
    Text,
    account_name,
    as_text,
    matching,
    refuse_repeats,
)
from nsgate.core.model.namespaces import Namespaces

LogLevel = Literal["debug", "info", "warning", "error"]
LogFormat = Literal["plain", "json"]
Watch = Literal["tagged", "namespaced"]
ClusterSource = Literal[
    "nsgate", "multicluster-runtime", "cluster-api", "argocd"
]  # of two with one name, the first wins
MAX_WORKERS = 1024
_ROLE = re.compile(r"[A-Za-z0-9][-A-Za-z0-9_.:]{0,252}")
_FINALIZER = re.compile(r"[-A-Za-z0-9_./*?]{1,317}")
_brake = matching(
    re.compile(r"[1-9][0-9]{0,5}|[1-9]?[0-9]%"), "a number of namespaces such as 10, or a share such as 25%"
)


ResourceName = Annotated[Text, AfterValidator(resources.any_resource_name)]


class Resource(Model):
    name: ResourceName
    watch: Watch | None = None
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
            raise Misfit(mistake, "name")
        return self


def _resource(value: Any) -> Any:
    return value if isinstance(value, dict) else {"name": resources.resource_name(as_text(value))}


@dataclass(frozen=True, order=True)
class Tag:
    key: str
    value: str

    @property
    def borrowed(self) -> bool:
        """Whether other values of the key are someone else's, to be left alone."""
        return not self.key.startswith(install.TAG_PREFIX)

    def is_on(self, labels: Labels) -> bool:
        return labels.get(self.key) == self.value

    def is_due(self, labels: Labels) -> bool:
        """Whether an object with these labels needs tagging, when it is in a member namespace."""
        return self.key not in labels if self.borrowed else not self.is_on(labels)

    def is_anothers(self, labels: Labels) -> bool:
        """Whether a borrowed key has another value, which gives the object to another operator."""
        return not self.is_on(labels) and not self.is_due(labels)

    def correction(self, labels: Labels, *, member: bool, held: bool) -> Literal["tag", "untag"] | None:
        """What a stored object needs. In a namespace that is draining, that is nothing."""
        if member:
            return "tag" if self.is_due(labels) else None
        return "untag" if self.is_on(labels) and not held else None

    def __str__(self) -> str:
        return f"{self.key}={self.value}"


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
    watch: Watch = "tagged"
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

    def has_forgotten(self, resource: str) -> bool:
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
                raise Misfit(
                    f"tagging Secrets lets nsgate read every Secret in the cluster; {instead}, "
                    "or accept that with {name: secrets, allowReadingAll: true}",
                    "resources",
                    index,
                )
            if resource.finalizers is False:
                message = "cannot be false for a tagged kind, which the keeper reads anyway; remove the key"
                raise Misfit(message, "resources", index, "finalizers")
            if resources.split(resource.name)[1] == "rbac.authorization.k8s.io":
                raise Misfit(f"tagging RBAC needs the right to escalate; {instead}", "resources", index)
        refuse_repeats(list(self.viewers), "viewers")
        refuse_repeats([adoption.name for adoption in self.adopted], "adopted")
        for index, name in enumerate(self.drain_objects):
            if name not in (*self.tagged, *self.namespaced):
                message = f"{quote(name)} is not among the scope's resources; add it there too"
                raise Misfit(message, "drain", "objects", index)
        live = "holding, which makes a live list" if self.namespaces.holding else "a live list"
        if self.engine == "policy" and self.namespaces.live_list:
            raise Misfit(f"cannot be policy with {live}, which only the webhook can read; use webhook", "engine")
        if self.failure_policy == "Fail" and self.namespaces.live_list:
            raise Misfit(
                f"cannot be Fail with {live}: the API server cannot read the list, so an outage would "
                "block writes in namespaces that are not on it; use Ignore",
                "failurePolicy",
            )
        if self.opt_in == "restricted" and not self.namespaces.selector and self.namespaces.names is None:
            way_in = "create the kinds under holding" if self.namespaces.holding else "edit the list's ConfigMap"
            message = f"guards a selector or names, and this scope has neither; restrict who may {way_in} instead"
            raise Misfit(message, "optIn")
        return self


class Settings(Model):
    log_level: LogLevel = "info"
    log_format: LogFormat = "plain"
    workers: int = Field(8, ge=1, le=MAX_WORKERS, strict=True)


class Clusters(Model):
    enabled: Boolean = False
    sources: tuple[ClusterSource, ...] = ()
    namespaces: dict[ClusterSource, tuple[Name, ...]] = Field(default_factory=dict)

    def places(self, system_ns: str) -> list[tuple[ClusterSource, str]]:
        """Each source with each namespace that it is read from, in order of precedence."""
        used = (each for each in get_args(ClusterSource) if each in ("nsgate", *self.sources, *self.namespaces))
        return [(each, ns) for each in used for ns in dict.fromkeys((system_ns, *self.namespaces.get(each, ())))]


class Config(Model):
    version: Annotated[Literal[1], BeforeValidator(lambda value: 1 if as_text(value) == "1" else as_text(value))]
    settings: Settings = Field(default_factory=Settings)
    scopes: tuple[Scope, ...]
    decorators: tuple[Decorator, ...] = ()
    controllers: tuple[OwnController, ...] = ()
    sharded: tuple[Literal["controller", "decorator"], ...] = ()
    clusters: Clusters = Field(default_factory=Clusters)
    _skipped: list[str] = PrivateAttr(default_factory=list)  # what the files that it names hold besides

    def _attach_decorators(self) -> None:
        refuse_repeats([each.name for each in self.decorators], "decorators")
        for index, decorator in enumerate(self.decorators):
            try:
                scope = self.scope(decorator.scope)
            except Problem as error:
                raise Misfit(str(error), "decorators", index, "scope") from None
            for rule in () if decorator.has_cluster_parents else decorator.controller.parents:
                if rule.name not in ("namespaces", *scope.tagged, *scope.namespaced):
                    message = f"its parents are {rule.name}; add those to the resources of scope {quote(scope.name)}"
                    message += ", or write parentScope: Cluster if they are cluster-scoped"
                    raise Misfit(message, "decorators", index, "controller")
        for index, scope in enumerate(self.scopes):
            scope._decorators = tuple(each for each in self.decorators if each.scope == scope.name)
            if not scope.resources and not scope.decorators:
                raise Misfit("is required, unless a decorator uses the scope; list some", "scopes", index, "resources")

    def _attach_controllers(self) -> None:
        refuse_repeats([each.name for each in self.controllers], "controllers")
        for index, controller in enumerate(self.controllers):
            try:
                self.scope(controller.scope)._controllers += (controller,)
            except Problem as error:
                raise Misfit(str(error), "controllers", index, "scope") from None

    @model_validator(mode="after")
    def _check(self) -> Self:
        refuse_repeats([scope.name for scope in self.scopes], "scopes")
        self._attach_decorators()
        self._attach_controllers()
        owners: dict[tuple[str, str], str] = {}
        for index, scope in enumerate(self.scopes):
            for resource in scope.tagged:
                owner = owners.setdefault((resource, scope.tag.key), scope.name)
                if owner != scope.name:
                    raise Misfit(
                        f"scope {quote(owner)} already puts {quote(scope.tag.key)} on {resource}; "
                        "give one of the two another key",
                        "scopes",
                        index,
                        "tag",
                        other=("scopes", list(self.by_name).index(owner), "tag"),
                    )
        return self

    @cached_property
    def by_name(self) -> dict[str, Scope]:
        return {scope.name: scope for scope in self.scopes}

    @cached_property
    def tagging(self) -> dict[str, tuple[Scope, ...]]:
        """The scopes that tag each resource."""
        names = sorted({resource for scope in self.scopes for resource in scope.tagged})
        return {name: tuple(scope for scope in self.scopes if name in scope.tagged) for name in names}

    @cached_property
    def lists(self) -> tuple[str, ...]:
        """The ConfigMaps that hold live lists."""
        return tuple(sorted({name for scope in self.scopes if (name := scope.namespaces.from_config_map)}))

    @cached_property
    def live_lists(self) -> tuple[str, ...]:
        """The names of all live lists: the ConfigMaps, and those that the keeper makes for `holding`."""
        return tuple(sorted({scope.namespaces.live_list for scope in self.scopes} - {""}))

    @cached_property
    def holding_kinds(self) -> tuple[str, ...]:
        """The kinds whose objects make a namespace a member of some scope."""
        return tuple(sorted({kind for scope in self.scopes for kind in scope.namespaces.holding}))

    @cached_property
    def viewer_namespaces(self) -> list[str]:
        return sorted({viewer.partition("/")[0] for scope in self.scopes for viewer in scope.viewers})

    @cached_property
    def viewed_by(self) -> dict[str, list[Scope]]:
        found: dict[str, list[Scope]] = {}
        for scope in self.scopes:
            for username in scope.viewer_names:
                found.setdefault(username, []).append(scope)
        return found

    @cached_property
    def required(self) -> set[str]:
        """The resources whose absence is a problem."""
        listed = [resource for scope in self.scopes for resource in scope.resources]
        only_held = set(self.holding_kinds) - {resource.name for resource in listed}
        return only_held | {resource.name for resource in listed if not resource.optional}

    def sharding(self, process: str) -> Sharding:
        """Of one of nsgate's own processes."""
        own = (each for each in self.controllers if each.process == process)
        return next(own, None) or Sharding(sharded=process in self.sharded)

    def shard_maps(self, process: str) -> dict[str, Sharding]:
        """The ConfigMaps in which a process may be a gate."""
        if process == "proxy":
            viewers = ((scope.name, each) for scope in self.scopes for each in scope.sharded.values())
            return {install.viewer_shards(scope, each.service_account): each for scope, each in viewers}
        sharding = self.sharding(process)
        return {install.shard_map(lease): sharding for lease in self.leases(process) if sharding.sharded}

    def leases(self, process: str) -> list[str]:
        if process == "controller":
            return [install.controller_lease(scope) for scope in (None, *self.by_name)]
        return [install.process_name(process)]

    def warnings(self) -> list[str]:
        """What was skipped, and what is surely a mistake and yet loads, as it did in earlier releases."""
        return self._skipped + [
            f"scope {scope.name} can have no member: no namespace matches {','.join(map(str, terms))}"
            for scope in self.scopes
            if (terms := contradiction(scope.namespaces.selector))
        ]

    def scope(self, name: str) -> Scope:
        if name not in self.by_name:
            guess = closest(name, self.by_name)
            fix = f"did you mean {quote(guess)}?" if guess else f"it has: {', '.join(self.by_name) or 'none'}"
            raise Problem(f"the config has no scope {quote(name)}; {fix}")
        return self.by_name[name]
