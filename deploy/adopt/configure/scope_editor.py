"""Puts an operator's needs into a scope, and takes them out again. `ScopeFile` reads and writes that scope.

An adoption changes only what it has added itself, which it records under `adopted`. Other operators' entries and the
user's own keys stay. The scope is edited as plain data, so that it keeps the short forms that the user wrote.
"""

from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import Any

from nsgate.core.base.yamlio import Json
from nsgate.core.model.adoptions import Added, Adoption
from nsgate.core.model.scope import Scope
from nsgate.deploy.adopt.configure.drain import why_not_on_demand
from nsgate.deploy.adopt.configure.needs import Needs


class ScopeEditor:
    """Edits `scope` in place. `before` is the same scope as the file had it, or None for a new scope."""

    def __init__(self, scope: Json, before: Scope | None) -> None:
        self._scope = scope
        self._before = before
        self._adoptions = before.adopted if before else ()
        self._adoptions_now = {adoption.name: adoption for adoption in self._adoptions}  # `add` updates this one
        self._earlier_resources = {resource.name for resource in before.resources} if before else set()

    def add(self, adoption: Adoption, needs: Needs, sharded: bool | None) -> None:
        """Adds what an operator needs, and the record of its adoption. `sharded` is None if no flag says either."""
        if needs.has_no_grant and self._before:
            # This operator sees nothing in the members, so it must not widen a scope that others use.
            needs = replace(needs, resources=sorted(needs.finalized), objects=None)
        elif needs.has_no_grant:
            self._scope["controller"] = False  # a scope without viewers would otherwise get a controller
        self._add_resources(needs)
        self._replace_grants(adoption, needs)
        self._add_viewers(needs.viewers, sharded)
        self._extend_drain(needs)
        self._record(adoption, needs)

    def _add_resources(self, needs: Needs) -> None:
        """Adds the missing resources. A kind that the scope tags stays tagged, and no new kind is tagged."""
        entries = {_name_of(entry, "name"): entry for entry in self._scope.get("resources", ())}
        for name in needs.resources:
            if name in entries:
                continue
            settings: Json = {}
            if self._scope.get("watch") != "namespaced":
                settings["watch"] = "namespaced"
            if name in needs.optional:
                settings["optional"] = True
            entries[name] = {"name": name, **settings} if settings else name
        for name in needs.finalized:
            entries[name] = _long_form(entries[name], "name", name)
            entries[name].setdefault("finalizers", True)
        self._scope["resources"] = list(entries.values())

    def _replace_grants(self, adoption: Adoption, needs: Needs) -> None:
        """Replaces the operator's grants. If only their order would change, the list is left alone."""
        stored = self._scope.get("grants", ())
        grants = [grant for grant in stored if not self._is_replaced(grant, adoption, needs)]
        for account, roles in needs.grants.items():
            grants += [{"clusterRole": role, "serviceAccount": account} for role in roles]
        if _as_set(grants) != _as_set(stored):
            self._set_or_remove("grants", grants)

    def _is_replaced(self, grant: Json, adoption: Adoption, needs: Needs) -> bool:
        """Whether a grant is from this operator's earlier adoption, or is written again now."""
        account = grant["serviceAccount"]
        if account not in needs.grants:
            return False
        if self._is_adopted_without_record(needs):
            return True
        roles = set(needs.grants[account])
        for earlier in self._adoptions:
            if earlier.name == adoption.name:
                roles.update(earlier.roles)
        return grant["clusterRole"] in roles

    def _is_adopted_without_record(self, needs: Needs) -> bool:
        """Whether the scope has one of the operator's viewers and no `adopted`, as an older nsgate wrote it."""
        if self._before is None or self._adoptions:
            return False
        return any(viewer in self._before.viewers for viewer in needs.viewers)

    def _add_viewers(self, accounts: list[str], sharded: bool | None) -> None:
        entries = {_name_of(entry, "serviceAccount"): entry for entry in self._scope.get("viewers", ())}
        for account in accounts:
            entries.setdefault(account, account)
            if sharded:
                entries[account] = _long_form(entries[account], "serviceAccount", account)
                entries[account]["sharded"] = True
            elif sharded is False:
                entries[account] = account
        self._set_or_remove("viewers", list(entries.values()))

    def _extend_drain(self, needs: Needs) -> None:
        """Adds to the drain. A kind that the user has taken out of `objects` stays out, and `objects: []` stays."""
        drain = self._scope.get("drain", {})
        stored_objects = drain.get("objects")
        if needs.objects is not None and stored_objects != []:
            earlier: tuple[str, ...] = ()
            wanted = needs.objects
            if self._before:
                earlier = self._before.drain_objects
                is_same_operator = set(needs.viewers) <= set(self._before.viewers)
                if is_same_operator and stored_objects is not None:
                    wanted = [name for name in wanted if name not in self._earlier_resources]
            drain["objects"] = _joined(earlier, wanted)
        if needs.finalizers:
            drain["finalizers"] = _joined(drain.get("finalizers", ()), needs.finalizers)
        self._set_or_remove("drain", drain)

    def _record(self, adoption: Adoption, needs: Needs) -> None:
        """Stores the adoption under `adopted`, with the entries that undoing it is to take out."""
        added = self._added_entries(adoption, needs)
        worked_on = set(needs.objects or ()) - needs.borrowed
        borrowed = tuple(name for name in added.objects if name not in worked_on)
        record = adoption.model_copy(update={"added": added, "borrowed": borrowed})
        self._adoptions_now[adoption.name] = record
        entries = {str(entry["name"]): entry for entry in self._scope.get("adopted", ())}
        entries[adoption.name] = record.model_dump(mode="json", by_alias=True, exclude_defaults=True)
        self._scope["adopted"] = list(entries.values())

    def _added_entries(self, adoption: Adoption, needs: Needs) -> Added:
        """Returns the entries that this run or an earlier one needs in the scope's lists, except the user's own."""
        stored = Added()
        if self._before and not self._is_adopted_without_record(needs):
            stored = Added(
                resources=tuple(self._earlier_resources),
                objects=self._before.drain_objects,
                finalizers=self._before.drain.finalizers if self._before.drain else (),
            )
        needed = {"resources": needs.resources, "objects": needs.objects or [], "finalizers": needs.finalizers}
        added = {}
        for key, names in needed.items():
            by_user = set(getattr(stored, key)) - _added_by(self._adoptions, key)
            for_operator = set(names) | _added_by([adoption], key)
            added[key] = tuple(sorted(for_operator - by_user))
        return Added(**added)

    def update_holding(self, *, is_asked_for: bool) -> str | None:
        """Adds the drain's kinds to `namespaces.holding`, if the scope takes members on demand or is asked to.

        The kinds of all the scope's operators count, except those that are only borrowed. Unless --on-demand asks for
        them all, a kind is added only if the user has had no chance to leave it out. Returns the reason why the
        resulting list cannot choose the members, or None if it can.
        """
        held = self._scope["namespaces"].get("holding", ())
        if not is_asked_for and not held:
            return None
        borrowed = _only_borrowed(self._adoptions_now.values())
        wanted = [name for name in self._scope.get("drain", {}).get("objects", ()) if name not in borrowed]
        if self._before and not is_asked_for:
            offered_earlier = set(self._before.drain_objects) - _only_borrowed(self._adoptions)
            wanted = [name for name in wanted if name not in offered_earlier]
        holding = _joined(held, wanted)
        self._scope["namespaces"]["holding"] = holding
        return why_not_on_demand(holding)

    def remove(self, adoption: Adoption) -> None:
        """Takes out what an adoption has added and no other adoption needs."""
        others = [other for other in self._adoptions if other.name != adoption.name]
        resources = set(adoption.added.resources) - _added_by(others, "resources")
        objects = set(adoption.added.objects) - _added_by(others, "objects")
        finalizers = set(adoption.added.finalizers) - _added_by(others, "finalizers")

        self._remove_entries("resources", "name", resources)
        self._remove_entries("grants", "serviceAccount", adoption.accounts)
        self._remove_entries("viewers", "serviceAccount", adoption.accounts)
        self._remove_entries("adopted", "name", [adoption.name])

        namespaces = self._scope["namespaces"]
        newly_borrowed = _only_borrowed(others) - _only_borrowed(self._adoptions)
        still_held = [name for name in namespaces.get("holding", ()) if name not in resources | newly_borrowed]
        if still_held:
            namespaces["holding"] = still_held

        drain = self._scope.get("drain", {})
        _remove_from_drain(drain, "objects", objects | resources)
        _remove_from_drain(drain, "finalizers", finalizers)
        waits_for_something = any(key != "timeout" for key in drain)
        self._set_or_remove("drain", drain if waits_for_something else {})

    def _remove_entries(self, key: str, name_key: str, names: Collection[str]) -> None:
        remaining = [entry for entry in self._scope.get(key, ()) if _name_of(entry, name_key) not in names]
        self._set_or_remove(key, remaining)

    def _set_or_remove(self, key: str, value: Json | list[Any]) -> None:
        if value:
            self._scope[key] = value
        else:
            self._scope.pop(key, None)


def _remove_from_drain(drain: Json, key: str, names: set[str]) -> None:
    """Takes names out of a list, and removes the list if that empties it. A list that the user left empty stays."""
    if not drain.get(key):
        return
    drain[key] = [name for name in drain[key] if name not in names]
    if not drain[key]:
        del drain[key]


def _name_of(entry: str | Json, key: str) -> str:
    """Returns the name of a list's entry, which is a mapping with that `key`, or in short form only the name."""
    given = entry[key] if isinstance(entry, dict) else entry
    name = str(given).strip()
    return name.lower() if key == "name" else name


def _long_form(entry: str | Json, key: str, name: str) -> Json:
    """Returns a list's entry as a new mapping, to which settings can be added."""
    return dict(entry) if isinstance(entry, dict) else {key: name}


def _added_by(adoptions: Iterable[Adoption], key: str) -> set[str]:
    """Returns what some adoptions have added to one list. `key` is a field of `Added`."""
    names: set[str] = set()
    for adoption in adoptions:
        names.update(getattr(adoption.added, key))
    return names


def _only_borrowed(adoptions: Iterable[Adoption]) -> set[str]:
    """Returns the kinds that some of these operators borrow, and that none of them works on."""
    borrowed: set[str] = set()
    worked_on: set[str] = set()
    for adoption in adoptions:
        borrowed.update(adoption.borrowed)
        worked_on.update(name for name in adoption.added.objects if name not in adoption.borrowed)
    return borrowed - worked_on


def _as_set(grants: Iterable[Json]) -> set[tuple[str, str]]:
    return {(grant["clusterRole"], grant["serviceAccount"]) for grant in grants}


def _joined(first: Iterable[str], second: Iterable[str]) -> list[str]:
    return list(dict.fromkeys([*first, *second]))
