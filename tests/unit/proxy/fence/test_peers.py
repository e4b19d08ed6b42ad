"""How a proxy writes its report for the other proxies. The write is a mock, and time is virtual."""

import asyncio
from unittest.mock import AsyncMock, Mock

from nsgate.core.kube.errors import NoAnswer
from nsgate.proxy.fence.peers import Peers
from support import in_virtual_time


@in_virtual_time
async def test_a_flush_whose_write_fails_ends_with_the_next_write():
    peers = Peers(None, "nsgate-system", Mock(fence_changed=asyncio.Event()))
    peers._write = AsyncMock(side_effect=[NoAnswer("timed out"), None, None, None])
    peers.ready.set()
    reporting = asyncio.create_task(peers._keep_reporting())
    await peers.flush()
    reporting.cancel()
    assert peers._write.await_count == 2
