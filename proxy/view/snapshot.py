"""Reading the objects of many namespaces as one list: all at one version, and in the API server's order.

A merged list is a snapshot, and so are the initial events of a merged watch. A snapshot fills a *position*, which has a
*cursor* for each namespace: the version, and how many objects the client was sent.

A namespace whose objects the client may have seen is never left out, as the client would take the objects for deleted.
If such a namespace cannot be read, the list fails. The list also fails while a namespace is *stranded*: it has left the
scope with the operator's own objects in it.
"""

import asyncio
import base64
from collections import deque
from collections.abc import AsyncGenerator
from contextlib import aclosing
from itertools import islice
from typing import NamedTuple

import msgspec

from nsgate.core.kube.errors import ApiError, Forbidden, Throttled
from nsgate.core.kube.watch.pager import Page
from nsgate.core.kube.watch.store import version_number
from nsgate.proxy.replies import ListAgain, being_replaced, own_error
from nsgate.proxy.view.resume import Cursor, Position
from nsgate.proxy.view.upstream import PAGE_BYTES, may_be_one_namespace_only
from nsgate.proxy.view.view import Access, View

_AHEAD = 4  # how many namespaces are read at once, while their pages are small
_FORBIDDEN_TRIES = 5  # a 403 is tried again, because a new grant takes a moment, and so does news of an opt-out
_FORBIDDEN_PAUSE_SECONDS = 0.25


class ContinueToken(msgspec.Struct, array_like=True):
    """Where the next page of a merged list begins. The token holds all that any proxy needs to serve that page."""

    version: str
    namespace: str = ""
    token: str = ""  # the API server's own token for the page that holds the next object
    skip: int = 0  # how many objects to skip from the start of that page
    sent: int = 0  # how many objects of this namespace the client has
    digest: int = 0  # a checksum of the namespaces that the list covers

    def encode(self) -> str:
        return base64.urlsafe_b64encode(msgspec.json.encode(self)).decode().rstrip("=")

    @classmethod
    def decode(cls, text: str) -> "ContinueToken":
        try:
            return msgspec.json.decode(base64.urlsafe_b64decode(text + "=="), type=cls)
        except (ValueError, msgspec.DecodeError):
            raise own_error(400, "the continue token is not valid") from None


class _Fetched(NamedTuple):
    """One page of one namespace, with the API server's continue token by which the page was asked for."""

    namespace: str
    token: str
    page: Page | None  # None if the namespace is not in the view


class Snapshot:
    """Reads the namespaces that have a cursor in `position`, from `start` on.

    The snapshot changes the position as it goes. It counts each namespace's objects, and drops the cursor of a
    namespace that it leaves out.
    """

    def __init__(self, view: View, position: Position, start: ContinueToken) -> None:
        self._view = view
        self._position = position
        self._start = start
        self._had = view.client.positions.latest(view.read.key)  # what the client's cache held before this list

    async def items(self) -> AsyncGenerator[tuple[ContinueToken, msgspec.Raw]]:
        """Yields each item, with the token for a page that would begin with that item."""
        self._refuse_if_stranded()
        start = self._start
        cursors = self._position.cursors
        namespace = start.namespace
        skip = start.skip
        sent = start.sent
        async with aclosing(self._pages(self._remaining())) as pages:
            async for fetched in pages:
                if fetched.namespace != namespace:
                    namespace = fetched.namespace
                    skip = 0
                    sent = 0
                if not fetched.page:
                    if sent:
                        raise ListAgain(f"namespace {namespace} has left in the middle of this list")
                    del cursors[namespace]
                    continue
                for index, item in enumerate(fetched.page.items[skip:], skip):
                    yield ContinueToken(start.version, namespace, fetched.token, index, sent, start.digest), item
                    sent += 1
                skip = max(skip - len(fetched.page.items), 0)  # the page may be shorter than when the token was made
                if not fetched.page.token:
                    cursors[namespace] = Cursor(start.version, sent)

    def _remaining(self) -> list[str]:
        """Returns the namespaces that are still to be read, in the API server's order."""
        start = self._start
        if start.sent and start.namespace not in self._position.cursors:
            raise ListAgain(f"namespace {start.namespace} has left in the middle of this list")
        # The API server sorts by NAMESPACE/NAME, so "a-b" comes before "a".
        paths = sorted(f"{namespace}/" for namespace in self._position.cursors)
        first_path = f"{start.namespace}/" if start.namespace else ""
        return [path.removesuffix("/") for path in paths if path >= first_path]

    def _refuse_if_stranded(self) -> None:
        """Raises if the client's cache holds a stranded namespace, whose objects this list would leave out."""
        for namespace in filter(self._view.must_not_vanish, self._had.stranded):
            message = f"namespace {namespace} has left the scope, and its objects would look deleted"
            raise own_error(503, f"{message}; opt it in again, or delete this Pod")

    async def _pages(self, namespaces: list[str]) -> AsyncGenerator[_Fetched]:
        """Yields every page of the namespaces in order, and reads a few namespaces ahead."""
        unread = iter(namespaces)
        ahead: deque[asyncio.Task[_Fetched]] = deque()

        def read_ahead(count: int) -> None:
            """Starts reading further namespaces, until `count` pages are asked for and not yet yielded."""
            room = max(count - len(ahead), 0)
            for namespace in islice(unread, room):
                token = self._start.token if namespace == self._start.namespace else ""
                ahead.append(asyncio.create_task(self._fetch(namespace, token)))

        try:
            read_ahead(_AHEAD)
            while ahead:
                fetched = await ahead[0]
                ahead.popleft()
                page = fetched.page
                if page and page.token:
                    ahead.appendleft(asyncio.create_task(self._fetch(fetched.namespace, page.token)))
                else:
                    is_large = page is not None and sum(map(len, page.items)) > PAGE_BYTES // _AHEAD
                    read_ahead(1 if is_large else _AHEAD)
                yield fetched
        finally:
            for task in ahead:
                task.cancel()
                if task.done() and not task.cancelled():
                    task.exception()  # asyncio logs an error that nobody has retrieved

    async def _fetch(self, namespace: str, token: str) -> _Fetched:
        """Reads one page of a namespace. The result has no page if the namespace has left, or may be left out.

        Nothing is left out for a Pod that `nsgate release` is replacing, which gets an error instead.
        """
        view = self._view
        tries = 0
        while view.covers(namespace):
            try:
                page = await view.upstream.page(namespace, version=self._start.version, token=token)
                return _Fetched(namespace, token, page)
            except Forbidden as error:
                had_objects = self._had.has_objects_in(namespace)
                if view.access(namespace, had_objects=had_objects) is not Access.REQUIRED:
                    break
                tries += 1
                if tries == _FORBIDDEN_TRIES:
                    raise self._unreadable(namespace, error) from None
                await asyncio.sleep(_FORBIDDEN_PAUSE_SECONDS)
            except ApiError as error:
                if may_be_one_namespace_only(error):
                    raise self._unreadable(namespace, error) from None
                raise
        if released := view.scopes.released_namespace(view.client.id):
            raise being_replaced(released)
        return _Fetched(namespace, token, None)

    def _unreadable(self, namespace: str, error: ApiError) -> ApiError:
        """Returns the error that fails the list because one namespace cannot be read.

        A 403 becomes a 503, because the client has the right to this list and should try again.
        """
        keeps_status = error.status >= 500 or isinstance(error, Throttled)
        code = error.status if keeps_status else 503
        return own_error(code, f"cannot read {self._view.read.resource} in namespace {namespace}: {error}")


def position_at(version: str, namespaces: list[str]) -> Position:
    """Returns the position for a new snapshot: a cursor at `version` for each namespace, with no count yet."""
    return Position(version, dict.fromkeys(namespaces, Cursor(version)), highest=version_number(version))
