"""The config's models. `configfile` reads and writes them."""

from functools import cached_property
from typing import Annotated, Literal, Self, get_args

from pydantic import (
    BeforeValidator,
    Field,
    PrivateAttr,
    model_validator,
)

from nsgate.core.base.errors import Problem, closest, quote
from nsgate.core.model import install
from nsgate.core.model.canaries import Sharding
from nsgate.core.model.controllers import OwnController
from nsgate.core.model.decorators import Decorator
from nsgate.core.model.fields import Boolean, FieldError, Model, Name, as_text, refuse_repeats
from nsgate.core.model.scope import Scope

LogLevel = Literal["debug", "info", "warning", "error"]
LogFormat = Literal["plain", "json"]
ClusterSource = Literal[
    "nsgate", "multicluster-runtime", "cluster-api", "argocd"
]  # of two with one name, the first wins
MAX_WORKERS = 1024


class Settings(Model):
    log_level: LogLevel = "info"
    log_format: LogFormat = "plain"
    workers: int = Field(8, ge=1, le=MAX_WORKERS, strict=True)


class Clusters(Model):
    enabled: Boolean = False
    sources: tuple[ClusterSource, ...] = ()
    namespaces: dict[ClusterSource, tuple[Name, ...]] = Field(default_factory=dict)

    def secret_namespaces(self, system_ns: str) -> list[tuple[ClusterSource, str]]:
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
                raise FieldError(str(error), "decorators", index, "scope") from None
            for rule in () if decorator.has_cluster_parents else decorator.controller.parents:
                if rule.name not in ("namespaces", *scope.tagged, *scope.namespaced):
                    message = f"its parents are {rule.name}; add those to the resources of scope {quote(scope.name)}"
                    message += ", or write parentScope: Cluster if they are cluster-scoped"
                    raise FieldError(message, "decorators", index, "controller")
        for index, scope in enumerate(self.scopes):
            scope._decorators = tuple(each for each in self.decorators if each.scope == scope.name)
            if not scope.resources and not scope.decorators:
                raise FieldError(
                    "is required, unless a decorator uses the scope; list some", "scopes", index, "resources"
                )

    def _attach_controllers(self) -> None:
        refuse_repeats([each.name for each in self.controllers], "controllers")
        for index, controller in enumerate(self.controllers):
            try:
                self.scope(controller.scope)._controllers += (controller,)
            except Problem as error:
                raise FieldError(str(error), "controllers", index, "scope") from None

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
                    raise FieldError(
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
        """What was skipped while reading files, and the selectors of a stored config that nothing can match."""
        warnings = list(self._skipped)
        for scope in self.scopes:
            if mistake := scope.namespaces.selector_mistake():
                warnings.append(f"scope {scope.name} can have no member: {mistake}")
        return warnings

    def scope(self, name: str) -> Scope:
        if name not in self.by_name:
            guess = closest(name, self.by_name)
            fix = f"did you mean {quote(guess)}?" if guess else f"it has: {', '.join(self.by_name) or 'none'}"
            raise Problem(f"the config has no scope {quote(name)}; {fix}")
        return self.by_name[name]
