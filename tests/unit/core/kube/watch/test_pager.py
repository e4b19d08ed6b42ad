"""How many objects a long list asks for at a time. The server is a fake, as a real one takes minutes to fill."""

import pytest

from nsgate.core.kube.watch.pager import PAGE_SIZE, Page, read_pages


async def sizes_of_pages(count, size, query):
    """Lists `count` objects of `size` bytes each, and returns the number of objects on each page."""

    async def read(asked):
        assert asked["labelSelector"] == "a"
        start = int(asked.get("continue", 0))
        end = min(start + asked.get("limit", PAGE_SIZE), count)
        return Page([bytes(size)] * (end - start), token=str(end) if end < count else "")

    return [len(page.items) async for page in read_pages(read, {"labelSelector": "a", **query})]


@pytest.mark.parametrize(
    ("count", "size", "query", "largest", "most_pages"),
    [
        (2_400, 100, {}, 500, 5),
        (200_000, 100, {}, 5000, 52),
        (200_000, 2048, {}, 3072, 75),
        (20_000, 200_000, {}, 500, 40),
        (20_000, 200_000, {"limit": 2000}, 2000, 10),
        (0, 100, {}, 0, 1),
    ],
)
async def test_pages_grow_with_a_list_but_not_past_what_memory_allows(count, size, query, largest, most_pages):
    sizes = await sizes_of_pages(count, size, query)
    assert (sum(sizes), max(sizes)) == (count, largest)
    assert len(sizes) <= most_pages
