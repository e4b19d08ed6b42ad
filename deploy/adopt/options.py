"""From the flags of one run, and the choices that an earlier run has stored, to the choices that apply."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from nsgate.core.base.errors import Problem
from nsgate.core.base.yamlio import Json
from nsgate.core.kube import resources
from nsgate.core.model.adoptions import Choices
from nsgate.core.model.validation import validate
from nsgate.deploy.adopt.identify import rules
from nsgate.deploy.adopt.identify.kinds import Kinds, is_custom_group
from nsgate.deploy.adopt.manifest import Manifest
from nsgate.deploy.adopt.read.managers import Manager

Discover = Callable[[Collection[str]], Mapping[str, bool]]  # of some API groups, whether each resource is namespaced

_FLAG_OF_KEY = {"accounts": "--account", "keepRoles": "--keep-role", "keepRoutes": "--keep-route"}


@dataclass(frozen=True)
class Options:
    """One run's flags. Those that are None were not given."""

    scope: str
    selector: str | None
    config_out: Path
    system_ns: str  # unless a flag or a stored choice names another
    flags: Choices  # with only the given fields set
    sharded: bool | None = None
    on_demand: bool | None = None
    forget: bool = False
    discover: Discover | None = None
    managers: Sequence[Manager] | None = None  # for an operator that was read from a cluster


def read_flags(given: Json) -> Choices:
    """Checks the flags, which are given under their keys in the config. A value of None is left unset."""
    values = {key: value for key, value in given.items() if value is not None}
    for key in ("namespaced", "clusterScoped"):
        if key in values:
            values[key] = [name.strip().lower() for names in values[key] for name in names.split(",")]
    try:
        flags = validate(Choices, values, lambda at: (_flag_of(str(at[0])), 0, ()))
    except Problem as error:
        raise Problem(str(error).replace(":0: the config:", ":")) from None
    for name in flags.namespaced:
        if name in flags.cluster_scoped:
            raise Problem(f"{name} is given as both --namespaced and --cluster-scoped; keep one")
        try:
            resources.any_resource_name(name)
        except ValueError as error:
            raise Problem(f"--namespaced: {error}") from None
    return flags


def _flag_of(key: str) -> str:
    dashed = "".join(f"-{letter.lower()}" if letter.isupper() else letter for letter in key)
    return _FLAG_OF_KEY.get(key, f"--{dashed}")


def combined(stored: Choices, flags: Choices) -> Choices:
    """A flag replaces a stored value, or adds to a stored list."""
    values = {
        "namespaced": tuple(name for name in stored.namespaced if name not in flags.cluster_scoped),
        "cluster_scoped": tuple(name for name in stored.cluster_scoped if name not in flags.namespaced),
    }
    for field in flags.model_fields_set:
        given = getattr(flags, field)
        if isinstance(given, tuple):
            given = tuple(sorted({*values.get(field, getattr(stored, field)), *given}))
        values[field] = given
    return stored.model_copy(update=values)


def with_discovery(choices: Choices, manifests: list[Manifest], discover: Discover) -> Choices:
    """Adds what a cluster says of the custom kinds that the rules name, where that is news."""
    pairs = {(group, resource.partition("/")[0]) for group, resource in _pairs_in(manifests) if is_custom_group(group)}
    served = discover({group for group, _ in pairs})
    known = Kinds(manifests, Choices()).known
    discovered = {name: scope for name, scope in choices.discovered.items() if name not in served}
    for name, is_namespaced in served.items():
        plural, group = resources.split(name)
        is_named = (group, plural) in pairs or (group, "*") in pairs
        if is_named and known.get(name) != is_namespaced:
            discovered[name] = "Namespaced" if is_namespaced else "Cluster"
    return choices.model_copy(update={"discovered": dict(sorted(discovered.items()))})


def _pairs_in(manifests: Iterable[Manifest]) -> list[rules.Pair]:
    roles = (manifest.obj for manifest in manifests if manifest.kind == "ClusterRole")
    return [pair for role in roles for rule in role.get("rules") or () for pair in rules.pairs_of(rule)]
