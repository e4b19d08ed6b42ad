"""Reading a list a page at a time, for the watcher, the proxy and `Api`."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import msgspec

from nsgate.core.base.yamlio import Json
from nsgate.core.kube.client.replies import decode_object, decode_reply

Query = Mapping[str, str | int]

PAGE_SIZE = 500
# The limits in objects and in bytes up to which `read_pages` enlarges the pages of a long list.
_MAX_GROWN_PAGE_SIZE = 5000
MAX_GROWN_PAGE_BYTES = 6 << 20


class Page(NamedTuple):
    """Part of a list. Its objects are decoded one at a time, as a whole page of them would take megabytes."""

    items: Sequence[msgspec.Raw] = ()
    version: str = ""  # the resourceVersion of the whole list
    token: str = ""  # the continue token that leads to the next page, or "" on the last page

    def objects(self) -> Iterator[Json]:
        return (decode_object(bytes(item)) for item in self.items)


class ListReply(msgspec.Struct, rename="camel"):
    """The API server's reply to a list. A Table, which kubectl asks for, has rows and columns in place of items."""

    metadata: Json
    kind: str = ""
    items: list[msgspec.Raw] | None = None
    rows: list[msgspec.Raw] | None = None
    column_definitions: list[Json] | None = None

    def page(self) -> Page:
        version = self.metadata.get("resourceVersion", "")
        return Page(self.items or self.rows or (), version, self.metadata.get("continue") or "")


_LIST_REPLY = msgspec.json.Decoder(ListReply)


def decode_list(data: bytes) -> ListReply:
    return decode_reply(data, _LIST_REPLY)


def decode_page(data: bytes) -> Page:
    return decode_list(data).page()


async def read_pages(read_page: Callable[[Query], Awaitable[Page]], query: Query) -> AsyncGenerator[Page]:
    """Yields the pages of one consistent list. `read_page` sends one request with the query that it is given.

    For each page, the API server goes through all the objects that follow that page. With pages of one size, a list
    would therefore take quadratic time. So pages grow to a quarter of the objects read so far, but only to as many as
    would fit into `MAX_GROWN_PAGE_BYTES` if they were as large as the last page's objects.
    """
    first_size = int(query.get("limit", PAGE_SIZE))
    objects_read = 0
    while True:
        page = await read_page(query)
        yield page
        if not page.token:
            return
        objects_read += len(page.items)
        page_bytes = max(sum(map(len, page.items)), 1)
        objects_that_fit = MAX_GROWN_PAGE_BYTES * len(page.items) // page_bytes
        grown_size = min(objects_read // 4, objects_that_fit, _MAX_GROWN_PAGE_SIZE)
        query = {**query, "continue": page.token, "limit": max(first_size, grown_size)}
