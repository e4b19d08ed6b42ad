"""The record that tells the proxy in which namespaces every object has the scope's label (tag).

The proxy shows an operator a tagged kind by selecting on the tag. If a namespace were shown while its tags are being
added or removed, the operator would see only some of its objects. So the proxy shows a namespace only while this record
has a version for it. The record covers the scopes that have both users of the proxy (viewers) and tagged kinds.
`backfills` changes the record, and the proxy reads it through `Status.backfilled`.
"""

from nsgate.core.kube.watch.store import version_number
from nsgate.core.model import status
from nsgate.core.model.config import Config
from nsgate.core.model.scope import Scope
from nsgate.core.model.status import Status
from nsgate.keeper.members.states import NamespaceStates, ScopedNamespace
from nsgate.keeper.status.writer import Entries

CHANGING = ""  # is stored in place of a version while a namespace's tags are being changed


def recorded_scopes(config: Config) -> dict[str, Scope]:
    """The scopes that need a record, by name."""
    return {scope.name: scope for scope in config.scopes if scope.viewers and scope.tagged}


class BackfillRecord:
    """The keeper's copy of the record, which starts from what the last keeper stored."""

    def __init__(self, config: Config, states: NamespaceStates, stored: Status) -> None:
        self._states = states
        self.scopes = recorded_scopes(config)
        # By scope and namespace: a resourceVersion at which every object had the tag, or CHANGING.
        self.versions = {name: dict(stored.backfilled(scope)) for name, scope in self.scopes.items()}
        # The namespaces whose version has been withdrawn so recently that a proxy may not have heard.
        self.withdrawn: set[ScopedNamespace] = set()
        # The newest resourceVersion that the keeper has written or swept.
        self.newest_version = 0

    def note_version(self, resource_version: str) -> None:
        self.newest_version = max(self.newest_version, version_number(resource_version))

    def is_shown(self, scope: str, namespace: str) -> bool:
        """Whether a proxy may be showing the namespace. An object that lost its tag there would look deleted."""
        has_version = bool(self.versions.get(scope, {}).get(namespace))
        return has_version or (scope, namespace) in self.withdrawn

    def awaits_untagging(self, namespace: str) -> bool:
        """Whether the namespace has left a scope, and keeps that scope's tag only until the proxies have heard."""
        for scope in self.scopes:
            if self.is_shown(scope, namespace) and not self._states.is_served(scope, namespace):
                return True
        return False

    def status_entries(self, stored: Status) -> Entries:
        entries: Entries = {}
        for name, scope in self.scopes.items():
            versions = self.versions[name]
            # After a change of the scope's tag, `retagging` names the served namespaces that still lack the new tag.
            retagging = stored.retagging(scope)
            retagging.namespaces = {
                namespace
                for namespace in retagging.namespaces
                if not versions.get(namespace) and self._states.is_served(name, namespace)
            }
            key, value = status.backfilled_entry(scope, versions, retagging)
            entries[key] = value
        return entries
