"""Reading a list a page at a time. `Api.pages` and `Multiplexer.pages` both use this pager."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping

import msgspec

from nsgate.core.base.yamlio import Json
from nsgate.core.kube.client.replies import decode_object, decode_reply

Query = Mapping[str, str | int]

PAGE_SIZE = 500
_MAX_GROWN_PAGE_SIZE = 5000
_MAX_GROWN_PAGE_BYTES = 6 << 20


class Page(msgspec.Struct):
    """Part of a list. Its objects are decoded one at a time, as a whole page of them would take megabytes."""

    metadata: Json
    items: list[msgspec.Raw] | None = None

    @property
    def token(self) -> str:
        """The continue token that leads to the next page, or "" on the last page."""
        return self.metadata.get("continue") or ""

    def objects(self) -> Iterator[Json]:
        return (decode_object(bytes(item)) for item in self.items or ())


_PAGE = msgspec.json.Decoder(Page)


def decode_page(data: bytes) -> Page:
    return decode_reply(data, _PAGE)


async def read_pages(read_page: Callable[[Query], Awaitable[Page]], query: Query) -> AsyncIterator[Page]:
    """Yields the pages of one consistent list. `read_page` sends one request with the query that it is given.

    For each page, the API server goes through all the objects that follow that page. With pages of one size, a list
    would therefore take quadratic time. So pages grow to a quarter of what has been read, as far as the size of the
    last page's objects suggests is safe.
    """
    first_size = int(query.get("limit", PAGE_SIZE))
    objects_read = 0
    while True:
        page = await read_page(query)
        yield page
        if not page.token:
            return
        items = page.items or ()
        objects_read += len(items)
        page_bytes = max(sum(map(len, items)), 1)
        objects_that_fit = _MAX_GROWN_PAGE_BYTES * len(items) // page_bytes
        grown_size = min(objects_read // 4, objects_that_fit, _MAX_GROWN_PAGE_SIZE)
        query = {**query, "continue": page.token, "limit": max(first_size, grown_size)}
