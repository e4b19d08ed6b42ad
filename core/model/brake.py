"""Telling a large change of a scope's members from a small one, and which rule is in force while one is held.

A scope with `brake` goes by the rule and the live list that the keeper last accepted into the status.
"""

import hashlib
import time
from collections.abc import Mapping, Set
from contextlib import suppress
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

LARGE = "25%"
NOTICE_SECONDS = 3600  # for which a large change is shown


class MembershipRule(NamedTuple):
    """All that decides a scope's members, besides the namespaces' own labels and the objects that they hold."""

    namespaces: Namespaces
    listed: Names | None

    @property
    def text(self) -> str:
        return self.namespaces.model_dump_json(by_alias=True, exclude_defaults=True)

    @property
    def digest(self) -> str:
        return hashlib.sha256(repr((self.text, self.listed and self.listed.patterns)).encode()).hexdigest()[:16]

    def members(self, namespaces: Mapping[str, Labels], system_ns: str, stored: Status) -> set[str]:
        scope = Scope.model_construct(name="", namespaces=self.namespaces)
        listed = stored.holders(self.namespaces.holding) if self.namespaces.holding else self.listed
        return {name for name, labels in namespaces.items() if is_member(scope, name, labels, system_ns, listed)}


def rule_of(scope: Scope, lists: Mapping[str, Names]) -> MembershipRule:
    return MembershipRule(scope.namespaces, lists.get(scope.namespaces.from_config_map or ""))


def exceeds(limit: str, old: MembershipRule, new: MembershipRule, before: Set[str], after: Set[str]) -> bool:
    """Naming one namespace, or ceasing to, is that namespace's own move and never too much."""
    moved = len(before ^ after)
    if moved == 1 and old.namespaces.selector == new.namespaces.selector:
        return False
    return 100 * moved > int(limit[:-1]) * len(before) if limit.endswith("%") else moved > int(limit)


def change_between(before: Set[str], after: Set[str]) -> Change:
    examples = [*sorted(before - after)[:3], *sorted(after - before)[:3]]
    return Change(round(time.time()), len(before), len(after - before), len(before - after), examples)


def opted_out(earlier: Names, later: Names) -> str | None:
    """The namespace, if an edit of a list does nothing but take one out by name."""
    match [*({*earlier.patterns} - {*later.patterns})], [*({*later.patterns} - {*earlier.patterns})]:
        case [name], [] if name in earlier.exact:
            return name
        case gone, [added] if added[0] == "!" and Names([added[1:]]).exact and gone in ([], [added[1:]]):
            return added[1:]
    return None


def accepted(scope: str, stored: Status) -> MembershipRule | None:
    with suppress(KeyError, ValueError):
        return with_stored_list(Namespaces.model_validate_json(stored.data[status.RULE + scope]), stored)
    return None


def with_stored_list(namespaces: Namespaces, stored: Status) -> MembershipRule | None:
    with suppress(KeyError, Problem):
        name = namespaces.from_config_map
        return MembershipRule(namespaces, _parse(stored.data[status.LIST + name], name) if name else None)
    return None


_parse = lru_cache(64)(parse_list)


def in_force(config: Config, lists: Mapping[str, Names], stored: Status) -> tuple[Config, dict[str, Names]]:
    rules = {each.name: rule for each in config.scopes if each.brake and (rule := accepted(each.name, stored))}
    pinned = {name: rule.listed for rule in rules.values() if (name := rule.namespaces.from_config_map) and rule.listed}
    pinned |= stored.holding_lists(config)
    if held := {name: rule for name, rule in rules.items() if rule.text != rule_of(config.by_name[name], {}).text}:
        data = config.model_dump(mode="json", by_alias=True, exclude_defaults=True)
        for scope in (each for each in data["scopes"] if each["name"] in held):
            scope["namespaces"] = old = held[scope["name"]].namespaces
            # These may have come with the new rule, and cannot go with the old one.
            unfit = ("failurePolicy", "engine", *([] if old.selector or old.names is not None else ["optIn"]))
            for key in unfit if old.live_list else ():
                scope.pop(key, None)
        config = Config.model_validate(data)
        pinned |= stored.holding_lists(config)
    return config, {**lists, **pinned}
