"""Builds the parts of the leading keeper, passes each change on to them, and collects their entries for the status.

The parts last while this Pod holds the Lease (one term), and start from `stored`, the status when the term began.
A part calls only the parts that are built before it. Changes from outside come in through the `_on_` methods below.
"""

import asyncio
from functools import partial

from prometheus_client import Gauge

from nsgate.core.base.tasks import together
from nsgate.core.model.status import KeeperProblem, Status
from nsgate.keeper.certificates.ca_maps import CaMaps
from nsgate.keeper.certificates.renewal import Renewal
from nsgate.keeper.drains import Drains
from nsgate.keeper.grants.reconciler import Grants
from nsgate.keeper.members.demand import Demand
from nsgate.keeper.members.edits import Edits
from nsgate.keeper.members.guards import Guards
from nsgate.keeper.members.states import NamespaceStates
from nsgate.keeper.members.unserved import Unserved
from nsgate.keeper.status.sources import source_entries, source_problems
from nsgate.keeper.status.writer import Entries
from nsgate.keeper.tags.tagger import Tagger
from nsgate.keeper.term import Term
from nsgate.keeper.watches import Watches

MEMBERS = Gauge("nsgate_members", "The number of namespaces that are members of each scope.", ["scope"])


class Leader:
    """Reconciles the labels on objects (tags), the RoleBindings (grants) and the leaving namespaces (drains)."""

    def __init__(self, term: Term, stored: Status, guards: Guards, renewal: Renewal | None) -> None:
        self._term = term
        self._guards = guards  # closes a restricted scope while the webhook entry that checks opt-ins is missing
        self._renewal = renewal
        self._edits = Edits(term, stored)  # announces or holds back an edit that moves many namespaces in or out
        self._demand = Demand(term, stored)  # finds the namespaces that join by holding an object of a given kind
        self._unserved = Unserved(term)  # posts an Event on a custom object whose namespace is outside the scope
        self._states = NamespaceStates(term, stored)
        self._tagger = Tagger(term, self._states, stored)
        self._grants = Grants(term, self._states, self._tagger)
        self._drains = Drains(term, self._states, self._tagger, self._grants)
        self._watches = Watches(term, self._tagger, self._demand, self._unserved)
        self._ca_maps = CaMaps(term)  # publishes the CAs by which operators trust the proxy

    async def run(self) -> None:
        # No keeper saw the members of a new scope join, so they get their Events now.
        for scope in self._edits.new_scopes:
            for namespace in sorted(self._term.members.of(scope)):
                self._term.events.announce_move(scope, namespace)
        await together(
            self._follow_changes(),  # this comes first, so that the parts below start with their work queued
            self._edits.run(),
            self._demand.run(),
            self._drains.run(),
            self._watches.run(),
            self._tagger.run(),
            self._grants.run(),
            self._ca_maps.run(),
            self._term.writer.run(self._status_entries, self._status_problems),
            self._term.events.run(),
            self._unserved.run(),
        )

    async def _follow_changes(self) -> None:
        sources = self._term.process.sources
        members = self._term.members
        with (
            sources.refreshed.connected(self._on_sources_read),
            sources.changed.connected(self._ca_maps.review_all),
            sources.status_changed.connected(self._drains.review_releases),
            members.reviewed.connected(self._on_all_members_reviewed),
            members.moved.connected(self._on_member_moved),
            members.namespaces.updated.connected(self._on_namespace_updated),
        ):
            self._on_sources_read()
            self._on_all_members_reviewed()
            await asyncio.Future()

    def _on_sources_read(self) -> None:
        """The config, a ConfigMap that lists namespaces (live list) or the status has been read again."""
        self._edits.review_all()
        self._demand.configure()
        self._watches.configure()
        self._grants.configure()
        self._ca_maps.configure()
        self._term.writer.touch()

    def _on_all_members_reviewed(self) -> None:
        """Every scope's namespaces (members) have been worked out again, as the config, a list or a guard changed."""
        self._drains.review_all()
        self._tagger.review_all()
        self._grants.review_all()
        MEMBERS.clear()
        for scope in self._term.config.by_name:
            MEMBERS.labels(scope).set_function(partial(self._count_members, scope))

    def _on_member_moved(self, scope: str, namespace: str) -> None:
        """A namespace has joined or left a scope. Its state is updated first, because tags and grants go by that."""
        self._drains.review(scope, namespace)
        self._tagger.review(scope, namespace)
        self._grants.review(namespace)
        self._term.events.announce_move(scope, namespace)
        if self._guards.any_missing:
            self._term.writer.touch()  # the status lists the members of a scope whose guard is missing

    def _on_namespace_updated(self, _: str, namespace: str) -> None:
        """A namespace has been created, changed or deleted."""
        self._drains.review_namespace(namespace)
        self._ca_maps.review(namespace)
        self._grants.review(namespace)

    def _count_members(self, scope: str) -> int:
        return len(self._term.members.of(scope))

    def _status_entries(self, stored: Status) -> Entries:
        """The entries that the status should have. Where two parts give the same key, the later part wins."""
        return {
            **source_entries(self._term.process.sources, stored),
            **self._edits.status_entries(stored),
            **self._states.status_entries(stored),
            **self._tagger.status_entries(stored),
            **self._grants.status_entries(stored),
            **self._demand.status_entries(),
            **self._guards.status_entries(),
        }

    def _status_problems(self) -> list[KeeperProblem]:
        """What is going wrong now. The status has room for only the first problems, so the order matters."""
        return [
            *self._guards.problems(),
            *source_problems(self._term.process.sources),
            *(self._renewal.problems() if self._renewal else []),
            *self._tagger.problems(),
            *self._watches.problems(),
            *self._grants.problems(),
            *self._ca_maps.problems(),
            *self._demand.problems(),
        ]
