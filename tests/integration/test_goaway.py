"""Lists and watches on shared HTTP/2 connections survive an API server's GOAWAY frames.

The API server here answers 2% of requests with a GOAWAY, which is the most that its flag allows.
"""

import asyncio
import itertools
import json
from contextlib import AsyncExitStack, closing

import pytest

from informer import events, new_viewer
from nsgate.core.base.jsonio import lines_of
from nsgate.core.base.tasks import together
from nsgate.core.kube.client.api import JSON
from nsgate.core.kube.client.connect import connect
from nsgate.core.kube.client.multiplex import Multiplexer
from nsgate.core.kube.client.transport import offering_http2, tls_context
from support import becomes, eventually, in_parallel, path, scope_config

GRANT = {"clusterRole": "operator", "serviceAccount": "default/operator"}
CONFIG = scope_config(watch="namespaced", grants=[GRANT], viewers=["default/operator"])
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
        query = {"watch": "true", "resourceVersion": pages[-1].version}
        readers.append(await stack.enter_async_context(multiplexer.watch(collection, query, JSON, 120)))
        connections.update(multiplexer._connections)

    async with AsyncExitStack() as stack:
        await together(*(list_and_watch(stack) for _ in range(WATCHES)))
        cluster.api.create("configmaps", namespace, "late")
        first_events = [json.loads((await anext(lines_of(read)))[0]) for read in readers]
    assert [event["object"]["metadata"]["name"] for event in first_events] == ["late"] * WATCHES

    spent = [connection for connection in connections if connection.is_going_away]
    assert spent  # the chance that none of the 900 requests draws a GOAWAY is 1 in 80 million
    await asyncio.to_thread(eventually, lambda: all(connection.transport.is_closing() for connection in spent))


def test_no_streaming_list_of_200_members_fails_through_the_proxy(cluster):
    operator = cluster.behind_proxy(new_viewer(cluster, ["configmaps"]).token)
    namespaces = in_parallel(lambda _: cluster.api.new_namespace(a="on"), range(200))
    in_parallel(lambda namespace: cluster.api.create("configmaps", namespace, "c"), namespaces)
    becomes(lambda: len(cluster.status().granted_in.get("a", ())), 200)
    query = "watch=1&sendInitialEvents=true&resourceVersionMatch=NotOlderThan&allowWatchBookmarks=true"
    for _ in range(10):
        with operator.stream(f"{path('configmaps')}?{query}") as reply:
            sent = [event["type"] for event in itertools.islice(events(reply), 201)]
            reply.close()
        assert sent == ["ADDED"] * 200 + ["BOOKMARK"]
