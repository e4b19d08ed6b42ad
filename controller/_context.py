"""The public types that a handler is given: the `Key` of its object, and the `Context` for reading and writing.

`_live_context.py` implements the context for a real cluster, and `_memory_context.py` for unit tests.
"""

import builtins
import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from kubernetes_asyncio.client import ApiClient


@dataclass(frozen=True)
class Key:
    """Identifies one object in one scope. An object that is in two scopes has two keys."""

    cluster: str
    scope: str
    resource: str
    namespace: str
    name: str


class Context(Protocol):
    """A handler's access to its cluster during one call. In a unit test, pass a `MemoryContext`.

    `get`, `list` and `find` read the cache. The async methods call the API server, act in the namespace of this call,
    and fail with an ApiError.
    """

    @property
    def key(self) -> Key:
        """The key of the object that this call is about."""

    @property
    def cluster(self) -> str:
        """The cluster's name: "local" for the cluster that the controller runs in."""

    @property
    def log(self) -> "logging.LoggerAdapter[logging.Logger]":
        """A logger that starts each line with the object's resource, namespace and name."""

    @property
    def client(self) -> "ApiClient":
        """The cluster's kubernetes_asyncio client, with the controller's rights. The client sets no timeouts."""

    def get(self, resource: str, namespace: str, name: str) -> dict[str, Any] | None:
        """A copy of one of the scope's objects, from the cache.

        Raises LookupError if the resource is not in the scope or its cache has not synced yet. If the handler does not
        catch the error, the call is retried, so a cache that is still filling is never taken for empty.
        """

    def list(self, resource: str, namespace: str | None = None) -> builtins.list[dict[str, Any]]:
        """Copies of the scope's objects, sorted by namespace and name. Raises as `get` does."""

    def find(self, index: Callable[[Any], Iterable[str]], value: str) -> builtins.list[Key]:
        """The keys of the objects in this call's namespace for which a `Controller.index` function gives `value`.

        Raises as `get` does.
        """

    async def fetch(self, resource: str, name: str) -> dict[str, Any] | None:
        """Reads an object from the API server. Returns None if there is no such object."""

    async def create(self, obj: dict[str, Any], *, owned: bool = True) -> dict[str, Any]:
        """Creates an object and returns it as stored. The object gets the scope's tag, if its kind is tagged.

        If `owned`, this call's object becomes the new object's owner. An owner that is being deleted gets new children
        only from its cleanup handler; from any other handler, `create` then raises Conflict.
        """

    async def apply(self, obj: dict[str, Any], *, owned: bool = True, adopt: bool = False) -> dict[str, Any]:
        """Creates or updates an object by server-side apply, unless nothing would change. Returns it as stored.

        The tag and the owner are set as in `create`, but an owner that is being deleted adopts nothing. Raises Conflict
        if another owner controls the object. If `owned` and not `adopt`, also raises Conflict for an object that
        someone else has made.
        """

    async def patch(self, resource: str, name: str, changes: dict[str, Any]) -> dict[str, Any]:
        """Sends a merge patch, unless nothing would change. A value of None removes its key."""

    async def delete(self, resource: str, name: str) -> None:
        """Deletes an object. Does nothing if there is no such object."""

    async def set_status(self, status: dict[str, Any]) -> None:
        """Merges `status` and `observedGeneration` into the status of this call's object. This queues no reconcile."""

    async def set_condition(self, type: str, status: bool | None, reason: str, message: str = "") -> None:
        """Sets one entry of `status.conditions`, as `set_status` would. A `status` of None means Unknown."""

    async def event(self, reason: str, message: str, *, warning: bool = False) -> None:
        """Posts an Event about this call's object or, if the call has no object, about the namespace.

        Repeats are counted in one Event, and a failure is only logged.
        """
