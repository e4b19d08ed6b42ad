"""Reads and writes the config file of `--config-out`, and finds the adoptions that it has stored for one scope.

The file's other scopes stay as they are. `scope_editor.py` makes the changes within the scope.
"""

from collections.abc import Collection
from copy import deepcopy
from pathlib import Path

from nsgate.core.base.errors import Problem, quote
from nsgate.core.base.files import read_bytes
from nsgate.core.base.yamlio import Json, dump_yaml
from nsgate.core.model.adoptions import Adoption
from nsgate.core.model.config import Config
from nsgate.core.model.configfile import MAX_BYTES, load_document, read_config
from nsgate.core.model.scope import Scope
from nsgate.core.model.validation import validate
from nsgate.deploy.adopt.configure.needs import Needs
from nsgate.deploy.adopt.configure.scope_editor import ScopeEditor

_FLAG_OF_KEY = {"name": "--scope", "namespaces": "--selector"}


class ScopeFile:
    """One scope in a config file, neither of which need exist yet. Nothing is written until `save` is called.

    `config`, `before` and `adoptions` are the whole config, the scope and the scope's adoptions as the file had them.
    """

    def __init__(self, path: Path, name: str) -> None:
        self._path = path
        self._name = name
        self._on_demand: bool | None = None
        self._stored: Json | None = None
        self.config = Config(version=1, scopes=())
        if path.is_file() and path.stat().st_size > 0:
            self.config = read_config(str(path))
            self._stored = load_document(read_bytes(str(path), MAX_BYTES), str(path)).value
        self.before = self.config.by_name.get(name)
        self.adoptions = self.before.adopted if self.before else ()

        self._document = deepcopy(self._stored) or {"version": 1, "scopes": []}
        scopes = self._document["scopes"]
        if not self.before:
            scopes.append({"name": name, "namespaces": {}, "watch": "namespaced"})
        self._scope: Json = next(scope for scope in scopes if str(scope["name"]).strip() == name)
        self._editor = ScopeEditor(self._scope, self.before)

    def adoption_of(self, accounts: Collection[str]) -> Adoption | None:
        """Returns the stored adoption that has any of these accounts."""
        found = [adoption for adoption in self.adoptions if set(adoption.accounts).intersection(accounts)]
        if len(found) > 1:
            raise Problem(
                f"{self._path}: {found[0].accounts[0]} and {found[1].accounts[0]} were adopted separately, each with "
                "its own choices; adopt each operator's manifests by themselves, or name one with --account"
            )
        return found[0] if found else None

    def unused_adoption_name(self) -> str:
        """Returns the scope's name, or else SCOPE.2 and so on. Scope names have no dot, so these clash with none."""
        taken = {adoption.name for adoption in self.adoptions}
        name = self._name
        number = 2
        while name in taken:
            name = f"{self._name[:58]}.{number}"  # the name is a label's value, which has at most 63 characters
            number += 1
        return name

    def choose_members(self, selector: str | None, on_demand: bool | None) -> None:
        """Applies the flags that say which namespaces are members. `merge` then lists the kinds under `holding`."""
        self._on_demand = on_demand
        namespaces = self._scope["namespaces"]
        if selector is not None:
            namespaces["selector"] = selector
        if on_demand is False:
            namespaces.pop("holding", None)
        if not namespaces and not on_demand:
            cause = "would have no members" if self.before else "is new"
            raise Problem(f"{self._path}: scope {quote(self._name)} {cause}; pass --selector or --on-demand")

    def merge(self, adoption: Adoption, needs: Needs, sharded: bool | None) -> Scope:
        """Puts an adoption into the scope, in the place of its earlier run. Returns the scope as it then is."""
        self._editor.add(adoption, needs, sharded)
        reason = self._editor.update_holding(is_asked_for=bool(self._on_demand))
        if reason:
            raise Problem(
                f"scope {self._name} cannot take members on demand, as {reason}. Use --selector with --no-on-demand. "
                f"If the operator only reads a kind, you can then take that kind out of drain.objects in {self._path}, "
                "and try again"
            )
        return self._validated()

    def remove(self, adoption: Adoption) -> bool:
        """Takes an adoption out, and the whole scope if nothing is left in it. Returns whether the scope is gone."""
        self._editor.remove(adoption)
        has_decorators = self.before is not None and bool(self.before.decorators)
        if self._scope.get("resources") or has_decorators:
            self._validated()
            return False
        users = _other_users(self.before, adoption) if self.before else []
        if users:
            raise Problem(
                f"{self._path}: scope {quote(self._name)} would have no resources left, and {users[0]} still uses it; "
                "take that out of the scope, or list the kinds that it needs"
            )
        self._document["scopes"].remove(self._scope)
        return True

    def save(self) -> None:
        """Writes the file. A file that would mean the same is left alone, and so keeps its comments."""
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

    def _validated(self) -> Scope:
        """Checks the edited scope. An error names the flag that the wrong value came from, if there is such a flag."""
        try:
            scope = validate(Scope, self._scope, lambda location: (self._source_of(location), 0, location))
        except Problem as error:
            raise Problem(str(error).replace(":0:", ":")) from None  # there is no line number to give
        mistake = scope.namespaces.selector_mistake()
        if mistake:
            raise Problem(f"--selector: {mistake}")
        return scope

    def _source_of(self, location: tuple[str | int, ...]) -> str:
        key = str(location[0]) if location else ""
        return _FLAG_OF_KEY.get(key, f"the scope for {self._path}")


def _other_users(scope: Scope, adoption: Adoption) -> list[str]:
    """Returns the accounts and controllers that use a scope and are not this adoption's."""
    accounts = set(scope.viewers)
    accounts.update(grant.service_account for grant in scope.grants)
    for other in scope.adopted:
        accounts.update(other.accounts)
    controllers = [f"controller {controller.name}" for controller in scope.controllers]
    return sorted(accounts - set(adoption.accounts)) + controllers
