"""Reading one kind from the API server, a namespace and a bounded page at a time."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Iterable, Mapping
from functools import partial
from itertools import islice

from nsgate.core.kube.api import PAGE_SIZE, TIMEOUT, Api
from nsgate.core.kube.errors import ApiError, Forbidden, Throttled
from nsgate.core.kube.kinds import NAMESPACES, Kind
from nsgate.core.kube.multiplex import Multiplexer, watch_alone
from nsgate.proxy.forms import Codec, Page
from nsgate.proxy.requests import Form

_PAGE_BYTES = 512 << 10
_MOST_TIMES = 32
_AHEAD = 4  # namespaces that a list reads at once, while their pages are small


def stays_local(error: ApiError) -> bool:
    """Whether an error is one namespace's, and not the whole request's."""
    return isinstance(error, Forbidden | Throttled) or error.status >= 500


class Upstream:
    """The namespace "" means all. For the kind Namespace, a namespace holds itself.

    A `multiplexer` saves memory: each connection that has carried a large page keeps half a MiB of buffers.
    """

    def __init__(
        self, api: Api, kind: Kind, form: Form, query: Mapping[str, str], multiplexer: Multiplexer | None = None
    ) -> None:
        self._open = multiplexer.get if multiplexer else partial(watch_alone, api, seconds=TIMEOUT)
        self.api, self.kind, self.codec = api, kind, Codec(kind, form)
        self._query = {key: query[key] for key in ("labelSelector", "fieldSelector") if query.get(key)}
        if form == "Table" and query.get("includeObject") == "Object":
            self._query["includeObject"] = "Object"
        self._limit = 64

    def target(self, namespace: str) -> tuple[str, dict[str, str]]:
        if self.kind != NAMESPACES:
            return self.kind.path(namespace), dict(self._query)
        fields = filter(None, (f"metadata.name={namespace}", self._query.get("fieldSelector")))
        return self.kind.path(), {**self._query, "fieldSelector": ",".join(fields)}

    async def page(self, namespace: str, *, version: str = "", token: str = "", limit: int = 0, times: int = 1) -> Page:
        """A page that turns out too large is dropped unread and asked for again, so memory ignores objects' size.

        `times` multiplies its objects, and the bytes that it may have.
        """
        path, query = self.target(namespace)
        if token or version:
            query |= {"continue": token} if token else {"resourceVersion": version, "resourceVersionMatch": "Exact"}
        while True:
            asked, data = limit or self._limit, bytearray()
            room = _PAGE_BYTES * times
            async with self._open(path, {**query, "limit": asked * times}, self.codec.list_accept) as read:
                while chunk := await read():
                    data += chunk
                    if len(data) > room and asked > 1 and asked >= self._limit > 1:
                        self._limit = max(asked // 4, 1)
                    if len(data) > room and asked > self._limit:
                        break
                else:
                    page = self.codec.read_page(bytes(data))
                    if page.token and len(data) < room // 4 and not limit:
                        self._limit = min(asked * 2, PAGE_SIZE)
                    return page

    async def pages(self, namespace: str, version: str = "") -> AsyncGenerator[Page]:
        """Those of a long list grow, for the reason that `pages_by` gives."""
        yield (page := await self.page(namespace, version=version))
        count = 0
        while page.token:
            count += len(page.items)
            yield (page := await self.page(namespace, token=page.token, times=min(count // PAGE_SIZE + 1, _MOST_TIMES)))

    async def walk(
        self, namespaces: Iterable[str], version: str, token: str = ""
    ) -> AsyncGenerator[tuple[str, str, Page | ApiError]]:
        """Every page at one version, each with its namespace and its own token. `token` is for the first namespace."""

        async def read(namespace: str, token: str) -> tuple[str, str, Page | ApiError]:
            try:
                return namespace, token, await self.page(namespace, version=version, token=token)
            except ApiError as error:
                return namespace, token, error

        starts = (read(each, "" if index else token) for index, each in enumerate(namespaces))
        ahead = deque(map(asyncio.create_task, islice(starts, _AHEAD)))
        try:
            while ahead:
                namespace, _, page = found = await ahead[0]
                ahead.popleft()
                if isinstance(page, ApiError) and not stays_local(page):
                    raise page
                if isinstance(page, Page) and page.token:
                    ahead.appendleft(asyncio.create_task(read(namespace, page.token)))
                else:
                    large = isinstance(page, Page) and sum(map(len, page.items)) > _PAGE_BYTES // _AHEAD
                    ahead.extend(
                        map(asyncio.create_task, islice(starts, max((1 if large else _AHEAD) - len(ahead), 0)))
                    )
                yield found
        finally:
            for task in ahead:
                task.cancel()
