"""The brake, which keeps one mistaken edit from moving many namespaces into or out of a scope.

nsgate's keeper process judges each edit of a scope's `namespaces` or of its ConfigMap of names (live list). It stores
the rule that it last accepted in the status, and holds a larger edit until `nsgate confirm`. Every process calls
`in_force`, so that a scope with `brake` goes by that accepted rule and not by the written one.
"""

import hashlib
import time
from collections.abc import Mapping, Set
from functools import lru_cache
from typing import NamedTuple

from nsgate.core.base.errors import Problem
from nsgate.core.kube.selector import Labels
from nsgate.core.model import status
from nsgate.core.model.config import Config
from nsgate.core.model.membership import is_member
from nsgate.core.model.names import Names, parse_list
from nsgate.core.model.namespaces import Namespaces
from nsgate.core.model.scope import Scope
from nsgate.core.model.status import Change, Status

LARGE = "25%"  # an edit that moves more than this share of a scope is announced, even if the scope has no brake
NOTICE_SECONDS = 3600  # how long a large change is reported
_MAX_EXAMPLES = 3  # how many of the leaving namespaces a Change names, and how many of the joining ones

_parse_list_cached = lru_cache(64)(parse_list)


class MembershipRule(NamedTuple):
    """All that decides a scope's members, besides the namespaces' own labels and the objects that they hold."""

    namespaces: Namespaces
    listed: Names | None  # the live list of `fromConfigMap`

    @property
    def text(self) -> str:
        """The config's part of the rule, as the status stores it."""
        return self.namespaces.model_dump_json(by_alias=True, exclude_defaults=True)

    @property
    def digest(self) -> str:
        """Identifies the rule with its list, so that a confirmation cannot let a later edit through."""
        patterns = self.listed.patterns if self.listed else None
        return hashlib.sha256(repr((self.text, patterns)).encode()).hexdigest()[:16]

    def members(self, namespaces: Mapping[str, Labels], system_ns: str, stored: Status) -> set[str]:
        """Those of the `namespaces` that are members by this rule."""
        scope = Scope.model_construct(name="", namespaces=self.namespaces)
        listed = stored.holders(self.namespaces.holding) if self.namespaces.holding else self.listed
        return {name for name, labels in namespaces.items() if is_member(scope, name, labels, system_ns, listed)}


def rule_of(scope: Scope, lists: Mapping[str, Names]) -> MembershipRule:
    """The scope's rule, with its live list taken from `lists`."""
    return MembershipRule(scope.namespaces, lists.get(scope.namespaces.from_config_map or ""))


def exceeds(limit: str, old: MembershipRule, new: MembershipRule, before: Set[str], after: Set[str]) -> bool:
    """Whether an edit moves more namespaces than `limit`, which is a number or a percentage.

    `before` and `after` are the members under the `old` and the `new` rule. An edit that keeps the selector and moves
    one namespace is an ordinary opt-in or opt-out, and never exceeds the limit.
    """
    moved = len(before ^ after)
    if moved == 1 and old.namespaces.selector == new.namespaces.selector:
        return False
    if limit.endswith("%"):
        return 100 * moved > int(limit.removesuffix("%")) * len(before)
    return moved > int(limit)


def change_between(before: Set[str], after: Set[str]) -> Change:
    """Describes an edit that takes a scope from the members `before` to the members `after`."""
    leaving = sorted(before - after)
    joining = sorted(after - before)
    return Change(
        at=round(time.time()),
        members=len(before),
        joining=len(joining),
        leaving=len(leaving),
        examples=leaving[:_MAX_EXAMPLES] + joining[:_MAX_EXAMPLES],
    )


def opted_out(earlier: Names, later: Names) -> str | None:
    """If an edit of a live list does nothing but take one namespace out by name, returns that namespace."""
    removed = list(set(earlier.patterns) - set(later.patterns))
    added = list(set(later.patterns) - set(earlier.patterns))
    if len(removed) == 1 and not added and removed[0] in earlier.exact:
        return removed[0]
    if len(added) == 1 and added[0].startswith("!"):
        excluded = added[0].removeprefix("!")
        is_one_name = bool(Names([excluded]).exact)
        if is_one_name and removed in ([], [excluded]):
            return excluded
    return None


def accepted(scope: str, stored: Status) -> MembershipRule | None:
    """The rule that the keeper last accepted for a scope, or None if the status has none that can be read."""
    try:
        namespaces = Namespaces.model_validate_json(stored.data[status.RULE + scope])
    except (KeyError, ValueError):
        return None
    return with_stored_list(namespaces, stored)


def with_stored_list(namespaces: Namespaces, stored: Status) -> MembershipRule | None:
    """The rule with the status's copy of its live list, or None if it needs a list and the status has none."""
    name = namespaces.from_config_map
    if not name:
        return MembershipRule(namespaces, None)
    try:
        return MembershipRule(namespaces, _parse_list_cached(stored.data[status.LIST + name], name))
    except (KeyError, Problem):
        return None


def in_force(config: Config, lists: Mapping[str, Names], stored: Status) -> tuple[Config, dict[str, Names]]:
    """The config and the live lists that apply, which differ from the written ones while the brake holds an edit.

    Each scope with a brake gets its accepted rule and list. The lists of `holding` are added from the status.
    """
    lists_in_force = dict(lists)
    held_back: dict[str, Namespaces] = {}  # by scope, the accepted rules that differ from the written ones
    for scope in config.scopes:
        rule = accepted(scope.name, stored) if scope.brake else None
        if not rule:
            continue
        if rule.namespaces.from_config_map and rule.listed:
            lists_in_force[rule.namespaces.from_config_map] = rule.listed
        if rule.text != rule_of(scope, {}).text:
            held_back[scope.name] = rule.namespaces

    lists_in_force |= stored.holding_lists(config)
    if held_back:
        config = _with_rules(config, held_back)
        lists_in_force |= stored.holding_lists(config)
    return config, lists_in_force


def _with_rules(config: Config, rules: Mapping[str, Namespaces]) -> Config:
    """A copy of the config in which some scopes, given by name, have other rules."""
    data = config.model_dump(mode="json", by_alias=True, exclude_defaults=True)
    for scope in data["scopes"]:
        rule = rules.get(scope["name"])
        if rule is None:
            continue
        scope["namespaces"] = rule
        if rule.live_list:
            # These keys may have come with the edit that is held, and are not valid together with the earlier rule.
            scope.pop("failurePolicy", None)
            scope.pop("engine", None)
            if not rule.selector and rule.names is None:
                scope.pop("optIn", None)
    return Config.model_validate(data)
