"""How large the pages are that the proxy asks for."""

import json

from nsgate.core.kube.kinds import CONFIG_MAPS
from nsgate.core.kube.watch.pager import MAX_GROWN_PAGE_BYTES, PAGE_SIZE
from nsgate.proxy.view.upstream import PAGE_BYTES, Upstream


class Server(Upstream):
    """An `Upstream` whose API server is a fake, with one object for each of `sizes`, in bytes."""

    def __init__(self, sizes):
        super().__init__(None, CONFIG_MAPS, "", {})
        self._sizes = sizes

    async def _read(self, path, query, most_bytes):
        start = int(query.get("continue", 0))
        end = min(start + query["limit"], len(self._sizes))
        if most_bytes and sum(self._sizes[start:end]) > most_bytes:
            return None
        items = [{"number": number, "data": "x" * self._sizes[number]} for number in range(start, end)]
        token = str(end) if end < len(self._sizes) else ""
        return json.dumps({"metadata": {"resourceVersion": "1", "continue": token}, "items": items}).encode()


async def pages_of(sizes):
    pages = [page async for page in Server(sizes).pages("a")]
    assert [obj["number"] for page in pages for obj in page.objects()] == list(range(len(sizes)))
    return pages


def largest_bytes(pages):
    return max(sum(map(len, page.items)) for page in pages)


async def test_the_pages_of_a_long_list_grow():
    pages = await pages_of([100] * 10_000)
    assert max(len(page.items) for page in pages) > 2 * PAGE_SIZE


async def test_the_pages_of_large_objects_grow_too():
    assert len(await pages_of([20_000] * 2000)) < 50


async def test_large_objects_come_a_few_at_a_time():
    assert largest_bytes(await pages_of([200_000] * 40)) <= PAGE_BYTES


async def test_large_objects_after_many_small_ones_make_no_huge_page():
    assert largest_bytes(await pages_of([100] * 3000 + [200_000] * 100)) <= 2 * MAX_GROWN_PAGE_BYTES
