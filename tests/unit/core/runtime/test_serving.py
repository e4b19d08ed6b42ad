"""The server for probes and metrics, which runs in a thread of its own. It listens on a local port."""

from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

import pytest
from aiohttp import ClientSession
from aiohttp.test_utils import unused_port

from nsgate.core.base.errors import Problem
from nsgate.core.runtime.serving import Health, listening, listening_in_thread


def blocking_get(url):
    with build_opener(ProxyHandler({})).open(url, timeout=60) as response:
        return response.read()


async def test_probes_are_answered_from_a_thread_while_the_loop_is_busy():
    health = Health()
    address = f"127.0.0.1:{unused_port()}"
    async with listening_in_thread(health.app(), address, "--health-address"):
        assert blocking_get(f"http://{address}/healthz") == blocking_get(f"http://{address}/readyz") == b"ok\n"
        health.needs["the config"] = lambda: False
        with pytest.raises(HTTPError, match="503"):
            blocking_get(f"http://{address}/readyz")
        async with ClientSession() as session, session.get(f"http://{address}/metrics") as response:
            assert "nsgate_tasks" in await response.text()


async def test_a_thread_that_cannot_listen_names_the_flag():
    address = f"127.0.0.1:{unused_port()}"
    async with listening(Health().app(), address, "--address"):
        with pytest.raises(Problem, match="--health-address: cannot listen"):
            async with listening_in_thread(Health().app(), address, "--health-address"):
                pass
