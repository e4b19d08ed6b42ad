"""What handlers are given, and what they must look like."""

import builtins
import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Literal, Protocol

if TYPE_CHECKING:
    from kubernetes_asyncio.client import ApiClient

Why = Literal["left", "deleted"]


@dataclass(frozen=True)
class Key:
    """Names one object as one scope sees it."""

    cluster: str
    scope: str
    resource: str
    namespace: str
    name: str


class Context(Protocol):
    """A handler's view of its cluster. In a test, any object with the members that the handler uses will do."""

    @property
    def key(self) -> Key:
        """The object that this call is about."""

    @property
    def cluster(self) -> str:
        """The cluster's name: "local" for the one that the controller runs in."""

    @property
    def log(self) -> "logging.LoggerAdapter[logging.Logger]":
        """Starts each line with the object's name."""

    @property
    def client(self) -> "ApiClient":
        """The cluster's kubernetes_asyncio client, with the controller's rights. It sets no timeouts."""

    def get(self, resource: str, namespace: str, name: str) -> dict[str, Any] | None:
        """A copy of one of the scope's objects, from the cache.

        Raises LookupError if the resource is not in the scope or its cache has not synced yet. Left
        uncaught, that retries the call, so a cache that is still filling is never taken for empty.
        """

    def list(self, resource: str, namespace: str | None = None) -> builtins.list[dict[str, Any]]:
        """Copies of the scope's objects, by namespace and name. Raises as `get` does."""


Reconcile = Callable[[dict[str, Any], Context], Awaitable[timedelta | None]]
Gone = Callable[[Key, Why, Context], Awaitable[None]]
ANY_RESOURCE = "*"


@dataclass
class Handlers:
    scope: str | None
    reconcile: dict[str, Reconcile] = field(default_factory=dict)
    gone: dict[str, Gone] = field(default_factory=dict)
    metadata_only: bool = False  # they read no more than that of any object

    @property
    def resources(self) -> set[str]:
        return {*self.reconcile, *self.gone}

    def of(self, resource: str) -> tuple[Reconcile | None, Gone | None]:
        name = ANY_RESOURCE if ANY_RESOURCE in self.resources else resource
        return self.reconcile.get(name), self.gone.get(name)
