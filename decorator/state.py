"""The data shared by the steps of one reconcile (sync) of a selected object (parent), and what is kept for the next."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from nsgate.core.kube.client.api import Api
from nsgate.core.model.decorators import Decorator
from nsgate.core.runtime.served import Served
from nsgate.decorator.cache import ObjectCache
from nsgate.decorator.dependencies import Dependencies
from nsgate.decorator.hooks import HookClient
from nsgate.decorator.keys import ObjectKey
from nsgate.decorator.selection import Parent


@dataclass
class ParentHistory:
    """What is remembered about a parent between its syncs. Losing it costs requests, never correctness."""

    # For each attachment, a digest of the stored and the wanted object, taken when a dry run found no difference.
    compared_digests: dict[ObjectKey, bytes] = field(default_factory=dict)
    reported: set[str] = field(default_factory=set)  # the last sync's refusals and failures, not to be posted again
    throttled_until: float = 0  # the monotonic time that the hook's Retry-After has asked for
    unsynced_count: int = 0  # the syncs in a row that found a cache not ready
    parent_digest: bytes = b""  # a digest of the parent without its status, at the last sync
    own_generation: int = 0  # the generation that the decorator's own write of the status gave the parent


@dataclass
class Sync:
    """One sync of one parent: one call of the sync or finalize hook, and the writes that follow from the reply."""

    served: Served
    decorator: Decorator
    cache: ObjectCache
    hooks: HookClient
    dependencies: Dependencies
    parent: Parent
    history: ParentHistory
    diffs: list[str] | None = None  # set in a dry run, which describes each write here and makes none
    refusals: list[str] = field(default_factory=list)  # mistakes in the reply, which a retry would not mend
    failures: list[str] = field(default_factory=list)  # errors that a retry may mend
    needs_retry: bool = False  # also set without a failure, for an error that is not worth reporting

    @property
    def api(self) -> Api:
        return self.served.api

    def depend_on(self, keys: Iterable[ObjectKey]) -> None:
        """Makes a change of any of these objects sync the parent again."""
        self.dependencies.add(self.parent.key, keys)

    def fail(self, message: str) -> None:
        self.failures.append(message)
        self.needs_retry = True
