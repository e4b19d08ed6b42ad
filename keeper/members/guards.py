"""Closes a restricted scope to new namespaces while the webhook entry that checks opt-ins (guard) is missing.

A scope with `optIn: restricted` has a guard: an entry in the validating webhook registration that refuses an opt-in by
a user who lacks the verb `join`. While that entry is not registered as it was rendered, anyone who can label a
namespace could join. So the keeper then admits only the namespaces that are members already, and lists those in the
status. The other processes follow that list through `Status.admits`.
"""

import asyncio

from nsgate.core.base.tasks import Supervisor, together
from nsgate.core.base.yamlio import Json
from nsgate.core.kube.kinds import REGISTRATIONS
from nsgate.core.kube.watch.store import Store
from nsgate.core.kube.watch.watcher import Target, Watcher
from nsgate.core.model import install, status
from nsgate.core.model.brake import rule_of
from nsgate.core.model.membership import opt_in_guard
from nsgate.core.model.scope import Scope
from nsgate.core.model.status import KeeperProblem
from nsgate.core.runtime.members import Members
from nsgate.core.runtime.process import Process
from nsgate.keeper.status.sources import stored_config
from nsgate.keeper.status.writer import Entries

_, _VALIDATING_REGISTRATIONS = REGISTRATIONS

_Guard = tuple[str, str]  # the name of a webhook entry, and the CEL of one of its conditions


class Guards:
    """Watches the guards, and owns the keeper's `members`, which admit a namespace only as the guards allow.

    This runs in every keeper, whether or not that keeper leads.
    """

    def __init__(self, process: Process) -> None:
        self.members = Members(process.api, process.sources, admits=self._admits)
        self._process = process
        self._sources = process.sources
        self._unguarded_scopes: set[str] = set()
        self._inherited_scopes: set[str] = set()  # those that an earlier keeper has served
        self._watch: Supervisor[None] = Supervisor(self._watch_registrations)
        self._first_list_done = asyncio.Event()  # is set once the first list of registrations succeeds or fails
        self._registrations = Store(_guards_in)
        self._registrations.settled.connect(self._on_registrations_changed)
        self._registrations.failed.connect(self._on_registrations_changed)

    @property
    def any_missing(self) -> bool:
        return bool(self._unguarded_scopes)

    async def run(self) -> None:
        await self._sources.ready.wait()
        self._inherited_scopes = set(stored_config(self._sources.status).by_name)
        # This listener is connected before that of `members`, so a new config is checked before it admits anyone.
        with self._sources.changed.connected(self._review):
            self._review()
            await together(self._watch.run(), self._run_members())

    def status_entries(self) -> Entries:
        return {status.ADMITTED + scope: "\n".join(sorted(self.members.of(scope))) for scope in self._unguarded_scopes}

    def problems(self) -> list[KeeperProblem]:
        return [self._problem_of(scope) for scope in sorted(self._unguarded_scopes)]

    def _problem_of(self, scope: str) -> KeeperProblem:
        closed = f"scope {scope} is restricted and admits no new member"
        # The live lists are left out, as only an edit of the config changes the guard.
        rule_in_force = rule_of(self._sources.config.by_name[scope], {})
        written_rule = rule_of(self._sources.written.by_name[scope], {})
        if rule_in_force.text != written_rule.text:  # the guard was rendered for an edit that the brake holds
            return KeeperProblem("Held", scope, f"{closed} until its held edit is confirmed or undone")
        failure = self._registrations.failure
        cause = f"cannot be read ({failure})" if failure else "is not registered as rendered"
        return KeeperProblem("Guard", scope, f"{closed}: its guard {cause}")

    async def _run_members(self) -> None:
        if self._restricted_scopes():
            await self._first_list_done.wait()
        await self.members.run()

    async def _watch_registrations(self, _: None) -> None:
        await Watcher(self._process.api, Target(_VALIDATING_REGISTRATIONS), self._registrations).run()

    def _restricted_scopes(self) -> list[Scope]:
        return [scope for scope in self._sources.config.scopes if scope.opt_in == "restricted"]

    def _review(self) -> None:
        """Works out which scopes lack their guard. The registrations are watched only while a scope is restricted."""
        restricted = self._restricted_scopes()
        self._watch.set(None, bool(restricted))  # starts or stops the one watch, which needs no key
        registered: set[_Guard] = set()
        for guards in self._registrations.within("").values():  # registrations are in no namespace
            registered |= guards
        system_ns = self._process.system_ns
        self._unguarded_scopes = {
            scope.name for scope in restricted if opt_in_guard(scope, system_ns) not in registered
        }

    def _on_registrations_changed(self) -> None:
        if self._registrations.ready.is_set() or self._registrations.failure:
            self._first_list_done.set()
        unguarded_before = self._unguarded_scopes
        self._review()
        if self._unguarded_scopes != unguarded_before and self.members.ready.is_set():
            self.members.review_all()

    def _admits(self, scope: Scope, namespace: str) -> bool:
        if scope.name not in self._unguarded_scopes or namespace in self.members.of(scope.name):
            return True
        # A keeper that is starting has no members yet, so it goes by what the earlier keeper admitted.
        is_taking_over = not self.members.ready.is_set() and scope.name in self._inherited_scopes
        return is_taking_over and self._sources.status.admits(scope, namespace)


def _guards_in(registration: Json) -> set[_Guard] | None:
    """The entries of a registration that could be guards, or None if the registration is not nsgate's."""
    if registration["metadata"]["name"] not in install.REGISTRATION_PARTS:
        return None
    guards = set()
    for entry in registration.get("webhooks") or ():
        if entry.get("failurePolicy") == "Fail":  # any other entry would let opt-ins through during an outage
            for condition in entry.get("matchConditions") or ():
                guards.add((entry["name"], condition["expression"]))
    return guards
