"""The `Budget`, which limits the bytes of the writes that the proxy holds in memory at once."""

import asyncio

from nsgate.proxy.forward.budget import BUDGET_BYTES, Budget


async def test_writes_never_hold_more_than_the_budget_and_go_in_the_order_of_arrival():
    budget = Budget()
    held = []  # the sizes of the writes that are inside the budget now
    peaks = []
    order = []
    sizes = [3 << 20, 1 << 20, 4 << 20, 1 << 18] * 25

    async def write(number, size):
        async with budget.taking(size):
            held.append(size)
            peaks.append(sum(held))
            order.append(number)
            await asyncio.sleep(0)
            held.remove(size)

    await asyncio.gather(*(write(number, size) for number, size in enumerate(sizes)))
    assert BUDGET_BYTES - (4 << 20) < max(peaks) <= BUDGET_BYTES
    assert order == list(range(len(sizes)))


async def test_a_write_that_is_given_up_while_it_waits_holds_up_no_other():
    budget = Budget()

    async def write(size):
        async with budget.taking(size):
            return size

    async with budget.taking(BUDGET_BYTES - (1 << 20)):
        large, small = asyncio.create_task(write(4 << 20)), asyncio.create_task(write(1))
        await asyncio.sleep(0)
        large.cancel()
        assert await small == 1
    assert await write(BUDGET_BYTES) == BUDGET_BYTES
