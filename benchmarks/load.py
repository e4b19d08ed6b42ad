"""Sending many requests, and the objects that they carry."""

import asyncio
import json
import ssl

import aiohttp
import uvloop

from support import path

TAG = "scope.nsgate.dev/a"  # of the scope in `support.scope_config`
TAGGED, MEMBER = {TAG: "true"}, {"a": "on"}


def send_all(method, requests, ca, *, headers=None, server_hostname=None, lanes=16):
    """Sends each (URL, body) over `lanes` kept-alive connections. Any refusal raises. Returns the last reply."""
    kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
    headers = {"Content-Type": kind, **(headers or {})}
    requests, last = iter(requests), b""

    async def lane(session):
        nonlocal last
        for url, body in requests:
            async with session.request(method, url, data=body, server_hostname=server_hostname) as reply:
                last = await reply.read()
                assert reply.status < 300, last

    async def run():
        connector = aiohttp.TCPConnector(ssl=ssl.create_default_context(cafile=ca))
        async with aiohttp.ClientSession(connector=connector, headers=headers) as session, asyncio.TaskGroup() as group:
            for _ in range(lanes):
                group.create_task(lane(session))

    uvloop.run(run())
    return last


def write_all(cluster, method, writes):
    """Sends each (path, object) to the API server, as the admin."""
    requests = ((cluster.api.url + target, json.dumps(obj)) for target, obj in writes)
    send_all(method, requests, cluster._folder / "ca.crt", headers={"Authorization": f"Bearer {cluster.api.token}"})


def config_map(name, labels=None):
    """About 2 KB as the API server returns it."""
    labels = {"app.kubernetes.io/name": "shop", "app.kubernetes.io/instance": name, **(labels or {})}
    data = {f"setting-{number}": f"{name}-{number}-".ljust(40, "x") for number in range(20)}
    return {"metadata": {"name": name, "labels": labels}, "data": data}


def fill(cluster, namespace, count, labels=None):
    target = path("configmaps", namespace)
    write_all(cluster, "POST", ((target, config_map(f"o{number}", labels)) for number in range(count)))


def filled_namespace(cluster, count, *, member):
    """A member's objects are created with their tags, so no webhook or keeper has to run."""
    namespace = cluster.api.new_namespace(**(MEMBER if member else {}))
    fill(cluster, namespace, count, TAGGED if member else None)
    return namespace


def touch(cluster, namespace, count, value):
    """Changes each of the first `count` objects once, so that no two events can be merged."""
    change = {"data": {"touched": str(value)}}
    write_all(cluster, "PATCH", ((path("configmaps", namespace, f"o{number}"), change) for number in range(count)))
