"""The config file that holds an adopted scope: merging an adoption into it, and taking one out again.

An adoption changes only what it has added itself. Other scopes, other operators and the user's own keys stay.
"""

from collections.abc import Collection, Iterable
from copy import deepcopy
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

from nsgate.core.base.errors import Problem, quote
from nsgate.core.base.files import read_bytes
from nsgate.core.base.yamlio import Json, dump_yaml
from nsgate.core.model.adoptions import Added, Adoption
from nsgate.core.model.config import Config
from nsgate.core.model.configfile import MAX_BYTES, load_document, read_config
from nsgate.core.model.scope import Scope
from nsgate.core.model.validation import validate
from nsgate.deploy.adopt.configure.drain import why_not_on_demand
from nsgate.deploy.adopt.configure.needs import Needs

_FLAG_OF_KEY = {"name": "--scope", "namespaces": "--selector"}


class ScopeFile:
    """`before` is the scope as the file had it, if it had it. Nothing is written until `save`."""

    def __init__(self, path: Path, name: str) -> None:
        self._path = path
        self._name = name
        self._stored: Json | None = None
        self._on_demand: bool | None = None
        self.config = Config(version=1, scopes=())
        if path.is_file() and path.stat().st_size > 0:
            self.config = read_config(str(path))
            self._stored = load_document(read_bytes(str(path), MAX_BYTES), str(path)).value
        self.before = self.config.by_name.get(name)
        self._document = deepcopy(self._stored) or {"version": 1, "scopes": []}
        if not self.before:
            self._document["scopes"].append({"name": name, "namespaces": {}, "watch": "namespaced"})
        self._scope: Json = next(scope for scope in self._document["scopes"] if str(scope["name"]).strip() == name)
        self._adoptions = self.before.adopted if self.before else ()

    def adoption_of(self, accounts: Collection[str]) -> Adoption | None:
        """The stored adoption that has any of these accounts."""
        found = [adoption for adoption in self._adoptions if any(account in accounts for account in adoption.accounts)]
        if len(found) > 1:
            raise Problem(
                f"{self._path}: {found[0].accounts[0]} and {found[1].accounts[0]} were adopted separately, each with "
                "its own choices; adopt each operator's manifests by themselves, or name one with --account"
            )
        return found[0] if found else None

    def unused_name(self) -> str:
        """A name for a new adoption. No scope's name has a dot, so no other scope's adoption has this one."""
        taken = {adoption.name for adoption in self._adoptions}
        numbered = (f"{self._name[:58]}.{number}" for number in count(2))
        return self._name if self._name not in taken else next(name for name in numbered if name not in taken)

    def select(self, selector: str | None, on_demand: bool | None) -> None:
        """Takes the flags that say which namespaces are members. `merge` then names the kinds under `holding`."""
        self._on_demand = on_demand
        if selector is not None:
            self._scope["namespaces"]["selector"] = selector
        if on_demand is False:
            self._scope["namespaces"].pop("holding", None)
        if not self._scope["namespaces"] and not on_demand:
            lack = "would have no members" if self.before else "is new"
            raise Problem(f"{self._path}: scope {quote(self._name)} {lack}; pass --selector or --on-demand")

    def merge(self, adoption: Adoption, needs: Needs, sharded: bool | None) -> Scope:
        """Puts an adoption into the scope, in the place of its earlier run. Returns the scope as it then is."""
        if needs.is_idle and self.before:
            needs = replace(needs, resources=sorted(needs.finalized), objects=None)
        elif needs.is_idle:
            self._scope["controller"] = False  # which a scope without viewers would get
        added = self._additions(adoption, needs)
        self._merge_resources(needs)
        grants = [grant for grant in self._scope.get("grants", ()) if not self._is_replaced(grant, adoption, needs)]
        for account, roles in needs.grants.items():
            grants += [{"clusterRole": role, "serviceAccount": account} for role in roles]
        if _as_set(grants) != _as_set(self._scope.get("grants", ())):
            self._set("grants", grants)
        self._merge_viewers(needs.viewers, sharded)
        self._merge_drain(needs)
        self._merge_holding()
        entry = adoption.model_copy(update={"added": added}).model_dump(
            mode="json", by_alias=True, exclude_defaults=True
        )
        entries = {str(stored["name"]): stored for stored in self._scope.get("adopted", ())}
        self._scope["adopted"] = list({**entries, adoption.name: entry}.values())
        return self._validated()

    def _is_replaced(self, grant: Json, adoption: Adoption, needs: Needs) -> bool:
        """Whether a grant is from this operator's earlier adoption, or is written again now."""
        if grant["serviceAccount"] not in needs.grants:
            return False
        earlier = [role for stored in self._adoptions if stored.name == adoption.name for role in stored.roles]
        return self._is_unrecorded(needs) or grant["clusterRole"] in (*earlier, *needs.grants[grant["serviceAccount"]])

    def _is_unrecorded(self, needs: Needs) -> bool:
        """A scope that an earlier release adopted has the operator's viewers, and no record of who added what."""
        return bool(self.before and not self._adoptions and set(needs.viewers) & set(self.before.viewers))

    def _additions(self, adoption: Adoption, needs: Needs) -> Added:
        """What the operator needs of the scope's lists, less what the user had put there."""
        had: dict[str, Collection[str]] = dict.fromkeys(Added.model_fields, ())
        if self.before and not self._is_unrecorded(needs):
            had["resources"] = [resource.name for resource in self.before.resources]
            had["objects"] = self.before.drain_objects
            had["finalizers"] = self.before.drain.finalizers if self.before.drain else ()
        lists = {}
        for key in Added.model_fields:
            users_own = set(had[key]) - _added_by(self._adoptions, key)
            needed = {*getattr(adoption.added, key), *(getattr(needs, key) or ())}
            lists[key] = tuple(sorted(needed - users_own))
        return Added(**lists)

    def _merge_resources(self, needs: Needs) -> None:
        """A kind that the scope tags stays tagged, and no new kind is tagged."""
        entries = {_name_of(entry, "name"): entry for entry in self._scope.get("resources", ())}
        for name in needs.resources:
            if name in entries:
                continue
            entry: Json = {"name": name}
            if self._scope.get("watch") != "namespaced":
                entry["watch"] = "namespaced"
            if name in needs.optional:
                entry["optional"] = True
            entries[name] = entry if len(entry) > 1 else name
        for name in needs.finalized:
            given = entries[name] if isinstance(entries[name], dict) else {"name": name}
            entries[name] = {**given, "finalizers": given.get("finalizers", True)}
        self._scope["resources"] = list(entries.values())

    def _merge_viewers(self, accounts: list[str], sharded: bool | None) -> None:
        entries = {_name_of(entry, "serviceAccount"): entry for entry in self._scope.get("viewers", ())}
        for account in accounts:
            entry = entries.setdefault(account, account)
            if sharded:
                given = entry if isinstance(entry, dict) else {"serviceAccount": account}
                entries[account] = {**given, "sharded": True}
            elif sharded is False:
                entries[account] = account
        self._set("viewers", list(entries.values()))

    def _merge_drain(self, needs: Needs) -> None:
        """A kind that the user has taken out of `objects` stays out, and `objects: []` stays empty."""
        drain = self._scope.get("drain", {})
        chosen = drain.get("objects")
        if needs.objects is not None and chosen != []:
            wanted = needs.objects
            if self.before and chosen is not None and set(needs.viewers) <= set(self.before.viewers):
                considered = {resource.name for resource in self.before.resources}
                wanted = [name for name in wanted if name not in considered]
            drain["objects"] = _joined(self.before.drain_objects if self.before else (), wanted)
        if needs.finalizers:
            drain["finalizers"] = _joined(drain.get("finalizers", ()), needs.finalizers)
        self._set("drain", drain)

    def _merge_holding(self) -> None:
        """The kinds are those of the drain, whichever operator's. Without the flag, only new ones are added."""
        held = self._scope["namespaces"].get("holding", ())
        if not self._on_demand and not held:
            return
        wanted = list(self._scope.get("drain", {}).get("objects", ()))
        if self.before and not self._on_demand:
            considered = {resource.name for resource in self.before.resources}
            wanted = [name for name in wanted if name not in considered]
        kinds = _joined(held, wanted)
        if reason := why_not_on_demand(kinds):
            raise Problem(
                f"scope {self._name} cannot take members on demand, as {reason}. Use --selector with --no-on-demand. "
                f"If it only reads a kind, you can then take that out of drain.objects in {self._path}, and try again"
            )
        self._scope["namespaces"]["holding"] = kinds

    def remove(self, adoption: Adoption) -> bool:
        """Takes out what an adoption has added and no other needs. Says whether the whole scope goes."""
        others = [other for other in self._adoptions if other.name != adoption.name]
        unneeded = {key: set(getattr(adoption.added, key)) - _added_by(others, key) for key in Added.model_fields}
        self._drop("resources", "name", unneeded["resources"])
        self._drop("grants", "serviceAccount", adoption.accounts)
        self._drop("viewers", "serviceAccount", adoption.accounts)
        self._drop("adopted", "name", [adoption.name])
        held = self._scope["namespaces"].get("holding", ())
        if still_held := [name for name in held if name not in unneeded["resources"]]:
            self._scope["namespaces"]["holding"] = still_held
        drain = self._scope.get("drain", {})
        for key, names in (
            ("objects", unneeded["objects"] | unneeded["resources"]),
            ("finalizers", unneeded["finalizers"]),
        ):
            if drain.get(key):
                drain[key] = [name for name in drain[key] if name not in names]
                if not drain[key]:
                    del drain[key]
        self._set("drain", drain if drain.keys() - {"timeout"} else {})
        if self._scope.get("resources") or (self.before and self.before.decorators):
            self._validated()
            return False
        if self.before and (users := self._other_users(self.before, adoption)):
            raise Problem(
                f"{self._path}: scope {quote(self._name)} would have no resources left, and {users[0]} still uses it; "
                "take that out of the scope, or list the kinds that it needs"
            )
        self._document["scopes"].remove(self._scope)
        return True

    @staticmethod
    def _other_users(scope: Scope, adoption: Adoption) -> list[str]:
        accounts = {*scope.viewers, *(grant.service_account for grant in scope.grants)}
        accounts.update(account for other in scope.adopted for account in other.accounts)
        accounts -= set(adoption.accounts)
        return sorted(accounts) + [f"controller {controller.name}" for controller in scope.controllers]

    def _drop(self, key: str, name_key: str, names: Collection[str]) -> None:
        self._set(key, [entry for entry in self._scope.get(key, ()) if _name_of(entry, name_key) not in names])

    def _set(self, key: str, value: Json | list[Any]) -> None:
        if value:
            self._scope[key] = value
        else:
            self._scope.pop(key, None)

    def _validated(self) -> Scope:
        def source_of(at: tuple[str | int, ...]) -> str:
            return _FLAG_OF_KEY.get(str(at[0]) if at else "", f"the scope for {self._path}")

        try:
            scope = validate(Scope, self._scope, lambda at: (source_of(at), 0, at))
        except Problem as error:
            raise Problem(str(error).replace(":0:", ":")) from None
        if mistake := scope.namespaces.selector_mistake():
            raise Problem(f"--selector: {mistake}")
        return scope

    def save(self) -> None:
        """A file that would mean the same is left alone, with its comments."""
        if self._document == self._stored:
            return
        text = dump_yaml(self._document)
        if len(text.encode()) > MAX_BYTES:
            raise Problem(f"--config-out: {self._path} would be larger than {MAX_BYTES >> 10} KiB; adopt fewer kinds")
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._path.write_text(text, encoding="utf-8")
        except OSError as error:
            raise Problem(f"--config-out: {self._path}: {error.strerror}") from None


def _name_of(entry: str | Json, key: str) -> str:
    """An entry of a list is a mapping, or only the text of its main key."""
    text = str(entry[key] if isinstance(entry, dict) else entry).strip()
    return text.lower() if key == "name" else text


def _added_by(adoptions: Iterable[Adoption], key: str) -> set[str]:
    return {name for adoption in adoptions for name in getattr(adoption.added, key)}


def _as_set(grants: Iterable[Json]) -> set[tuple[str, str]]:
    return {(grant["clusterRole"], grant["serviceAccount"]) for grant in grants}


def _joined(first: Iterable[str], second: Iterable[str]) -> list[str]:
    return list(dict.fromkeys([*first, *second]))
