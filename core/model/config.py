"""The whole config: its top-level keys, and the lookups and checks that span several scopes.

`configfile` reads and writes a config. The models under each key are in `scope`, `decorators` and `controllers`.
"""

from functools import cached_property
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import BeforeValidator, Field, PrivateAttr, model_validator

from nsgate.core.base.errors import Problem, closest, quote
from nsgate.core.model import install
from nsgate.core.model.canaries import Sharding
from nsgate.core.model.controllers import OwnController
from nsgate.core.model.decorators import Decorator
from nsgate.core.model.fields import Boolean, FieldError, Model, Name, as_text, refuse_repeats
from nsgate.core.model.scope import Scope

LogLevel = Literal["debug", "info", "warning", "error"]
LogFormat = Literal["plain", "json"]
# If two sources have a cluster of the same name, the source that comes first here wins.
ClusterSource = Literal["nsgate", "multicluster-runtime", "cluster-api", "argocd"]
MAX_WORKERS = 1024


class Settings(Model):
    """The settings that running processes follow without a restart or new manifests."""

    log_level: LogLevel = Field("info", description="The least severe level that is logged.")
    log_format: LogFormat = Field("plain", description="Whether a log line is plain text or one JSON object.")
    workers: int = Field(
        8,
        ge=1,
        le=MAX_WORKERS,
        strict=True,
        description="How many handler calls run at once for each resource, and how many namespaces the keeper sweeps "
        "at once.",
    )


class Clusters(Model):
    """Where the controller finds the Secrets of the other clusters that it serves."""

    enabled: Boolean = Field(
        False, description="Whether the controller serves the clusters that have a kubeconfig Secret."
    )
    sources: tuple[ClusterSource, ...] = Field(
        (),
        description="The other tools whose cluster Secrets are read too, besides those that `nsgate cluster add` "
        "makes.",
    )
    namespaces: dict[ClusterSource, tuple[Name, ...]] = Field(
        default_factory=dict,
        description="For each source, the namespaces in which its Secrets are looked for, besides nsgate's own.",
    )

    def secret_namespaces(self, system_ns: str) -> list[tuple[ClusterSource, str]]:
        """Each source with each namespace that its Secrets are read from, in order of precedence."""
        used = {"nsgate", *self.sources, *self.namespaces}
        found = []
        for source in get_args(ClusterSource):
            if source in used:
                namespaces = dict.fromkeys([system_ns, *self.namespaces.get(source, ())])
                found += [(source, namespace) for namespace in namespaces]
        return found


def _read_version(value: Any) -> int | str:
    text = as_text(value)
    return 1 if text == "1" else text


class Config(Model):
    """The config of one install of nsgate."""

    version: Annotated[Literal[1], BeforeValidator(_read_version)] = Field(
        description="The version of the config's format, which is 1."
    )
    settings: Settings = Field(
        default_factory=Settings,
        description="Logging and concurrency, which can be changed in the ConfigMap without applying the manifests "
        "again.",
    )
    scopes: tuple[Scope, ...] = Field(
        description="The scopes, each of which is a set of namespaces with the resources and rights that apply there."
    )
    decorators: tuple[Decorator, ...] = Field(
        (), description="Hooks in Metacontroller's protocol that give each member namespace its objects."
    )
    controllers: tuple[OwnController, ...] = Field(
        (),
        description="Operators that you write with `nsgate.controller`, each of which gets its own Deployment and "
        "ServiceAccount.",
    )
    sharded: tuple[Literal["controller", "decorator"], ...] = Field(
        (),
        description="Which of nsgate's own processes spread the namespaces over their replicas, in place of "
        "electing a leader.",
    )
    clusters: Clusters = Field(default_factory=Clusters, description="The other clusters that the controller serves.")

    _skipped: list[str] = PrivateAttr(default_factory=list)  # notes on unused objects in the decorators' files

    @cached_property
    def by_name(self) -> dict[str, Scope]:
        return {scope.name: scope for scope in self.scopes}

    def scope(self, name: str) -> Scope:
        """The scope with a name that a user gave. Raises Problem, with a suggestion, if there is no such scope."""
        if name in self.by_name:
            return self.by_name[name]
        guess = closest(name, self.by_name)
        known = ", ".join(self.by_name) or "none"
        fix = f"did you mean {quote(guess)}?" if guess else f"it has: {known}"
        raise Problem(f"the config has no scope {quote(name)}; {fix}")

    @cached_property
    def tagging(self) -> dict[str, tuple[Scope, ...]]:
        """For each tagged resource, the scopes that tag it."""
        found: dict[str, list[Scope]] = {}
        for scope in self.scopes:
            for resource in scope.tagged:
                found.setdefault(resource, []).append(scope)
        return {resource: tuple(found[resource]) for resource in sorted(found)}

    @cached_property
    def lists(self) -> tuple[str, ...]:
        """The names of the ConfigMaps that the scopes give under `fromConfigMap`."""
        names = {scope.namespaces.from_config_map for scope in self.scopes}
        return tuple(sorted(name for name in names if name))

    @cached_property
    def live_lists(self) -> tuple[str, ...]:
        """The names of all live lists: the ConfigMaps, and those that the keeper makes for `holding`."""
        names = {scope.namespaces.live_list for scope in self.scopes}
        return tuple(sorted(name for name in names if name))

    @cached_property
    def selected_keys(self) -> frozenset[str]:
        """The keys of the Namespace labels that some scope selects its members by."""
        keys: set[str] = set()
        for scope in self.scopes:
            keys.update(term.key for term in scope.namespaces.selector)
        return frozenset(keys)

    @cached_property
    def holding_kinds(self) -> tuple[str, ...]:
        """The kinds whose objects make a namespace a member of some scope."""
        kinds: set[str] = set()
        for scope in self.scopes:
            kinds.update(scope.namespaces.holding)
        return tuple(sorted(kinds))

    @cached_property
    def viewer_namespaces(self) -> list[str]:
        """The namespaces in which the viewers' ServiceAccounts are."""
        namespaces: set[str] = set()
        for scope in self.scopes:
            namespaces.update(account.partition("/")[0] for account in scope.viewers)
        return sorted(namespaces)

    @cached_property
    def viewed_by(self) -> dict[str, list[Scope]]:
        """For each viewer's username, the scopes that the viewer may read."""
        found: dict[str, list[Scope]] = {}
        for scope in self.scopes:
            for username in scope.viewer_names:
                found.setdefault(username, []).append(scope)
        return found

    @cached_property
    def required(self) -> set[str]:
        """The resources whose absence from the cluster is a problem."""
        listed = [resource for scope in self.scopes for resource in scope.resources]
        only_under_holding = set(self.holding_kinds) - {resource.name for resource in listed}
        return only_under_holding | {resource.name for resource in listed if not resource.optional}

    def sharding(self, process: str) -> Sharding:
        """How one of nsgate's own processes is sharded."""
        for controller in self.controllers:
            if controller.process == process:
                return controller
        return Sharding(sharded=process in self.sharded)

    def shard_maps(self, process: str) -> dict[str, Sharding]:
        """The names of the shard ConfigMaps that a process may write, each with its shards' settings."""
        found: dict[str, Sharding] = {}
        if process == "proxy":
            for scope in self.scopes:
                for viewer in scope.sharded.values():
                    found[install.viewer_shards(scope.name, viewer.service_account)] = viewer
            return found
        sharding = self.sharding(process)
        if sharding.sharded:
            found = {install.shard_map(lease): sharding for lease in self.leases(process)}
        return found

    def leases(self, process: str) -> list[str]:
        """The names of the Leases that a process may hold. The controller can run for one scope, or for all."""
        if process == "controller":
            return [install.controller_lease(scope) for scope in (None, *self.by_name)]
        return [install.process_name(process)]

    def warnings(self) -> list[str]:
        """Messages about the objects that were skipped in decorators' files, and about selectors that cannot match."""
        warnings = list(self._skipped)
        for scope in self.scopes:
            if mistake := scope.namespaces.selector_mistake():
                warnings.append(f"scope {scope.name} can have no member: {mistake}")
        return warnings

    @model_validator(mode="after")
    def _check(self) -> Self:
        refuse_repeats([scope.name for scope in self.scopes], "scopes")
        self._attach_decorators()
        self._attach_controllers()
        self._refuse_shared_tag_keys()
        return self

    def _attach_decorators(self) -> None:
        """Hands each scope the decorators that name it."""
        refuse_repeats([decorator.name for decorator in self.decorators], "decorators")
        for index, decorator in enumerate(self.decorators):
            scope = self._scope_named_at(decorator.scope, "decorators", index)
            _check_parents(decorator, scope, index)
        for index, scope in enumerate(self.scopes):
            scope._decorators = tuple(decorator for decorator in self.decorators if decorator.scope == scope.name)
            if not scope.resources and not scope.decorators:
                message = "is required, unless a decorator uses the scope; list some"
                raise FieldError(message, "scopes", index, "resources")

    def _attach_controllers(self) -> None:
        """Hands each scope the controllers that name it."""
        refuse_repeats([controller.name for controller in self.controllers], "controllers")
        for index, controller in enumerate(self.controllers):
            scope = self._scope_named_at(controller.scope, "controllers", index)
            scope._controllers += (controller,)

    def _scope_named_at(self, name: str, key: str, index: int) -> Scope:
        """The scope that an entry of the list under `key` names. The error for an unknown one points at the entry."""
        try:
            return self.scope(name)
        except Problem as error:
            raise FieldError(str(error), key, index, "scope") from None

    def _refuse_shared_tag_keys(self) -> None:
        """Refuses two scopes that put one label key on one resource, as they would keep undoing each other's tags."""
        first_user: dict[tuple[str, str], int] = {}  # for a resource and a key, the index of the scope
        for index, scope in enumerate(self.scopes):
            for resource in scope.tagged:
                first = first_user.setdefault((resource, scope.tag.key), index)
                if first != index:
                    message = (
                        f"scope {quote(self.scopes[first].name)} already puts {quote(scope.tag.key)} on {resource}; "
                        "give one of the two another key"
                    )
                    raise FieldError(message, "scopes", index, "tag", other=("scopes", first, "tag"))


def _check_parents(decorator: Decorator, scope: Scope, index: int) -> None:
    """Refuses a decorator whose namespaced parents are not among its scope's resources."""
    if decorator.has_cluster_parents:
        return
    for rule in decorator.controller.parents:
        if rule.name not in ("namespaces", *scope.tagged, *scope.namespaced):
            message = (
                f"its parents are {rule.name}; add those to the resources of scope {quote(scope.name)}, "
                "or write parentScope: Cluster if they are cluster-scoped"
            )
            raise FieldError(message, "decorators", index, "controller")
