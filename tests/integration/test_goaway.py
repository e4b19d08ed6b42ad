"""Shared connections to an API server that sends GOAWAY as often as it can be made to."""

import asyncio
import json
from contextlib import AsyncExitStack, closing

import pytest

from nsgate.core.base.jsonio import lines_of
from nsgate.core.base.tasks import together
from nsgate.core.kube.api import JSON
from nsgate.core.kube.connect import connect
from nsgate.core.kube.multiplex import Multiplexer
from nsgate.core.kube.transport import offering_http2, tls_context
from support import eventually, path, scope_config

CONFIG = scope_config()
WITHOUT = ("webhook", "keeper", "controller")
CONTROLLERS = ("serviceaccount",)
FLAGS = ("--goaway-chance=0.02",)
WATCHES = 300


@pytest.fixture
async def multiplexer(cluster):
    async with connect("test", str(cluster.kubeconfig), None) as (api, _):
        with closing(Multiplexer(api, offering_http2(tls_context(api.kubeconfig)))) as opened:
            yield opened


async def test_no_list_fails_and_no_watch_breaks_and_spent_connections_close(cluster, multiplexer):
    namespace = cluster.api.new_namespace()
    collection = path("configmaps", namespace)
    for name in ("a", "b", "c"):
        cluster.api.create("configmaps", namespace, name)
    readers, connections = [], set()

    async def list_and_watch(stack):
        pages = [page async for page in multiplexer.pages(collection, {"limit": 2}, JSON)]
        assert [obj["metadata"]["name"] for page in pages for obj in page.objects()] == ["a", "b", "c"]
        query = {"watch": "true", "resourceVersion": pages[-1].metadata["resourceVersion"]}
        readers.append(await stack.enter_async_context(multiplexer.watch(collection, query, JSON, 120)))
        connections.update(multiplexer._connections)

    async with AsyncExitStack() as stack:
        await together(*(list_and_watch(stack) for _ in range(WATCHES)))
        cluster.api.create("configmaps", namespace, "late")
        events = [json.loads((await anext(lines_of(read)))[0]) for read in readers]
    assert [event["object"]["metadata"]["name"] for event in events] == ["late"] * WATCHES

    spent = [connection for connection in connections if connection.is_going_away]
    assert spent  # 900 requests draw no GOAWAY once in 80 million runs
    await asyncio.to_thread(eventually, lambda: all(connection.transport.is_closing() for connection in spent))
