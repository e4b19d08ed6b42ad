"""What handlers are given."""

import builtins
import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from kubernetes_asyncio.client import ApiClient


@dataclass(frozen=True)
class Key:
    """Names one object as one scope sees it."""

    cluster: str
    scope: str
    resource: str
    namespace: str
    name: str


class Context(Protocol):
    """A handler's view of its cluster. For a test, there is `MemoryContext`."""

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

    def find(self, index: Callable[[Any], Iterable[str]], value: str) -> builtins.list[Key]:
        """The objects in this call's namespace for which a `Controller.index` gives the value. Raises as `get` does."""

    async def fetch(self, resource: str, name: str) -> dict[str, Any] | None:
        """From the API server. This and all below act in this call's namespace, and fail with an ApiError."""

    async def create(self, obj: dict[str, Any], *, owned: bool = True) -> dict[str, Any]:
        """Sets the tag and, if `owned`, this call's object as the owner. Returns what is stored.

        An owner that is being deleted gets new children only from its cleanup handler. Otherwise this raises Conflict.
        """

    async def apply(self, obj: dict[str, Any], *, owned: bool = True) -> dict[str, Any]:
        """As `create`, by server-side apply, and only if that changes something. A deleted owner adopts nothing."""

    async def patch(self, resource: str, name: str, changes: dict[str, Any]) -> dict[str, Any]:
        """A merge patch, sent only if it changes something. None removes a key."""

    async def delete(self, resource: str, name: str) -> None:
        """Does nothing if there is no such object."""

    async def set_status(self, status: dict[str, Any]) -> None:
        """Merges into the status of this call's object, with `observedGeneration`. It causes no further call."""

    async def set_condition(self, type: str, status: bool | None, reason: str, message: str = "") -> None:
        """As `set_status`, for one of `conditions`. None is Unknown."""

    async def event(self, reason: str, message: str, *, warning: bool = False) -> None:
        """About this call's object. Repeats are counted in one Event, and a failure is only logged."""
