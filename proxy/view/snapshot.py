"""Reading the objects of many namespaces as one list: all at one version, and in the API server's order.

A namespace whose objects the client may have seen is never left out, as the client would take them for deleted. If such
a namespace cannot be read, the list fails.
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
from nsgate.proxy.view.upstream import PAGE_BYTES, stays_local
from nsgate.proxy.view.view import Access, View

_AHEAD = 4  # namespaces that are read at once, while their pages are small
_FORBIDDEN_TRIES, _FORBIDDEN_PAUSE = 5, 0.25  # a new grant takes a moment, and so does news of an opt-out


class ContinueToken(msgspec.Struct, array_like=True):
    """Where a list goes on. It holds all that is needed, so any proxy can go on."""

    version: str
    namespace: str = ""
    token: str = ""  # the API server's, for the page that holds the next object
    skip: int = 0  # objects to skip from there
    sent: int = 0  # objects of this namespace that the client has
    digest: int = 0  # of the namespaces that the list covers

    def encode(self) -> str:
        return base64.urlsafe_b64encode(msgspec.json.encode(self)).decode().rstrip("=")

    @classmethod
    def decode(cls, text: str) -> "ContinueToken":
        try:
            return msgspec.json.decode(base64.urlsafe_b64decode(text + "=="), type=cls)
        except (ValueError, msgspec.DecodeError):
            raise own_error(400, "the continue token is not valid") from None


class _Fetched(NamedTuple):
    namespace: str
    token: str
    page: Page | None  # None if the namespace is not in the view


class Snapshot:
    """Reads the namespaces that have a cursor in `position`. It counts their objects, and drops those left out."""

    def __init__(self, view: View, position: Position, start: ContinueToken) -> None:
        self._view, self._position, self._start = view, position, start
        self._had = view.client.positions.latest(view.read.key)

    async def items(self) -> AsyncGenerator[tuple[ContinueToken, msgspec.Raw]]:
        """Each item, with the token from which a list would go on with it."""
        self._refuse_if_stranded()
        start, cursors = self._start, self._position.cursors
        namespace, skip, sent = start.namespace, start.skip, start.sent
        async with aclosing(self._pages(self._remaining())) as pages:
            async for fetched in pages:
                if fetched.namespace != namespace:
                    namespace, skip, sent = fetched.namespace, 0, 0
                if not fetched.page:
                    if sent:
                        raise ListAgain(f"namespace {namespace} has left in the middle of this list")
                    del cursors[namespace]
                    continue
                for index, item in enumerate(fetched.page.items[skip:], skip):
                    yield ContinueToken(start.version, namespace, fetched.token, index, sent, start.digest), item
                    sent += 1
                skip = max(skip - len(fetched.page.items), 0)
                if not fetched.page.token:
                    cursors[namespace] = Cursor(start.version, sent)

    def _remaining(self) -> list[str]:
        """In the API server's order, from the namespace in which the list goes on."""
        start = self._start
        if start.sent and start.namespace not in self._position.cursors:
            raise ListAgain(f"namespace {start.namespace} has left in the middle of this list")
        paths = sorted(f"{namespace}/" for namespace in self._position.cursors)
        return [path[:-1] for path in paths if not start.namespace or path >= f"{start.namespace}/"]

    def _refuse_if_stranded(self) -> None:
        for namespace in filter(self._view.must_not_vanish, self._had.stranded):
            message = f"namespace {namespace} has left the scope, and its objects would look deleted"
            raise own_error(503, f"{message}; opt it in again, or delete this Pod")

    async def _pages(self, namespaces: list[str]) -> AsyncGenerator[_Fetched]:
        """Every page in order, with a few namespaces read ahead."""
        unread = iter(namespaces)
        ahead: deque[asyncio.Task[_Fetched]] = deque()

        def read_ahead(count: int) -> None:
            for namespace in islice(unread, max(count - len(ahead), 0)):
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
                    task.exception()  # or asyncio would log it as never seen

    async def _fetch(self, namespace: str, token: str) -> _Fetched:
        view, tries = self._view, 0
        while view.covers(namespace):
            try:
                page = await view.upstream.page(namespace, version=self._start.version, token=token)
                return _Fetched(namespace, token, page)
            except Forbidden as error:
                if view.access(namespace, had_objects=self._had.has_objects_in(namespace)) is not Access.REQUIRED:
                    break
                tries += 1
                if tries == _FORBIDDEN_TRIES:
                    raise self._unreadable(namespace, error) from None
                await asyncio.sleep(_FORBIDDEN_PAUSE)
            except ApiError as error:
                if stays_local(error):
                    raise self._unreadable(namespace, error) from None
                raise
        if released := view.scopes.released_namespace(view.client.id):
            raise being_replaced(released)
        return _Fetched(namespace, token, None)

    def _unreadable(self, namespace: str, error: ApiError) -> ApiError:
        """A 403 is not passed on as one: the client has the right to this list, and should try again."""
        code = error.status if error.status >= 500 or isinstance(error, Throttled) else 503
        return own_error(code, f"cannot read {self._view.read.resource} in namespace {namespace}: {error}")


def position_at(version: str, namespaces: list[str]) -> Position:
    """Where a client will be after a snapshot, before that has counted anything."""
    return Position(version, dict.fromkeys(namespaces, Cursor(version)), highest=version_number(version))
