"""The flags of `nsgate adopt`, and how they combine with the choices that an earlier run has stored in the scope."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from nsgate.core.base.errors import Problem
from nsgate.core.base.yamlio import Json
from nsgate.core.kube import resources
from nsgate.core.model.adoptions import Choices
from nsgate.core.model.validation import validate
from nsgate.deploy.adopt.identify import rules
from nsgate.deploy.adopt.identify.kinds import Kinds, is_custom_group
from nsgate.deploy.adopt.manifest import Manifest, of_kind
from nsgate.deploy.adopt.read.managers import Manager

# Asks a cluster about some API groups. The answer says of each resource in them whether it is namespaced.
Discover = Callable[[Collection[str]], Mapping[str, bool]]

_SINGULAR_FLAGS = {"accounts": "--account", "keepRoles": "--keep-role", "keepRoutes": "--keep-route"}


@dataclass(frozen=True)
class Options:
    """The flags of one run. A flag that was not given is None."""

    scope: str
    selector: str | None
    config_out: Path
    system_ns: str  # nsgate's namespace, unless a flag or a stored choice names another
    flags: Choices  # the flags that are stored for later runs; only the given ones are set
    sharded: bool | None = None
    on_demand: bool | None = None
    forget: bool = False  # whether to drop the choices that earlier runs have stored
    discover: Discover | None = None
    managers: Sequence[Manager] | None = None  # None, unless the operator was read from a cluster


def read_flags(given: Json) -> Choices:
    """Checks the flags, which are given under their keys in the config. A value of None is left unset."""
    values = {key: value for key, value in given.items() if value is not None}
    for key in ("namespaced", "clusterScoped"):
        if key in values:
            values[key] = _split_at_commas(values[key])
    try:
        flags = validate(Choices, values, lambda location: (_flag_of(str(location[0])), 0, ()))
    except Problem as error:
        # The message has the flag in place of a file, and a flag has no line number.
        raise Problem(str(error).replace(":0: the config:", ":")) from None
    for name in flags.namespaced:
        if name in flags.cluster_scoped:
            raise Problem(f"{name} is given as both --namespaced and --cluster-scoped; keep one")
        try:
            resources.any_resource_name(name)
        except ValueError as error:
            raise Problem(f"--namespaced: {error}") from None
    return flags


def _split_at_commas(values: list[str]) -> list[str]:
    names = []
    for value in values:
        names += [name.strip().lower() for name in value.split(",")]
    return names


def _flag_of(key: str) -> str:
    """Returns the flag for a key of the config, such as --own-namespace for ownNamespace."""
    dashed = re.sub(r"(?=[A-Z])", "-", key).lower()
    return _SINGULAR_FLAGS.get(key, f"--{dashed}")


def combined(stored: Choices, flags: Choices) -> Choices:
    """Returns the choices that apply. A flag replaces a stored value, or adds to a stored list."""
    # A flag that says the opposite of a stored choice takes the kind off that list.
    updates = {
        "namespaced": tuple(name for name in stored.namespaced if name not in flags.cluster_scoped),
        "cluster_scoped": tuple(name for name in stored.cluster_scoped if name not in flags.namespaced),
    }
    for field in flags.model_fields_set:
        value = getattr(flags, field)
        if isinstance(value, tuple):
            earlier = updates.get(field, getattr(stored, field))
            value = tuple(sorted({*earlier, *value}))
        updates[field] = value
    return stored.model_copy(update=updates)


def with_discovery(choices: Choices, manifests: list[Manifest], discover: Discover) -> Choices:
    """Asks a cluster which of the custom kinds in the rules are namespaced, and adds what was not known already."""
    named = _custom_kinds_in_rules(manifests)
    served = discover({group for group, _ in named})
    known = Kinds(manifests, Choices()).known
    discovered = {name: scope for name, scope in choices.discovered.items() if name not in served}
    for name, is_namespaced in served.items():
        plural, group = resources.split(name)
        is_named = (group, plural) in named or (group, "*") in named
        if is_named and known.get(name) != is_namespaced:
            discovered[name] = "Namespaced" if is_namespaced else "Cluster"
    return choices.model_copy(update={"discovered": dict(sorted(discovered.items()))})


def _custom_kinds_in_rules(manifests: list[Manifest]) -> set[rules.Pair]:
    """Returns the group and the plural of each custom kind that a ClusterRole names."""
    found = set()
    for role in of_kind("ClusterRole", manifests):
        for rule in role.obj.get("rules") or ():
            for group, resource in rules.pairs_of(rule):
                if is_custom_group(group):
                    found.add((group, resource.partition("/")[0]))
    return found
