"""Counting objects with kopf's cheapest kind of handler, which writes nothing back. It lists on SIGUSR1."""

import asyncio
import os
import signal

import kopf
import tally

# What nsgate's `ctx.get` offers. `@kopf.index` would too, but takes minutes to start with this many objects.
CACHE = {} if os.environ.get("CACHE") else None


@kopf.on.startup()
async def configure(settings, **_):
    settings.posting.enabled = False
    settings.scanning.disabled = True
    settings.watching.label_selectors["v1", "configmaps"] = f"{os.environ['TAG']}=true"
    settings.watching.chunk_size = 500
    settings.queueing.idle_timeout = 0.1  # each object has a task, which by default lingers for 5 seconds
    go = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGUSR1, go.set)
    print(0, flush=True)
    await go.wait()


@kopf.on.event("v1", "configmaps")
async def count(event, **_):
    if CACHE is not None:
        metadata = {key: value for key, value in event["object"]["metadata"].items() if key != "managedFields"}
        CACHE[metadata["namespace"], metadata["name"]] = {**event["object"], "metadata": metadata}
    tally.count()
