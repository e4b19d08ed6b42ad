"""A kopf controller that counts the tagged ConfigMaps and their events. It starts to list them on SIGUSR1.

It uses kopf's cheapest kind of handler, which writes nothing back and keeps no cache.
"""

import asyncio
import os
import signal

import kopf
import tally


@kopf.on.startup()
async def configure(settings, **_):
    settings.posting.enabled = False
    settings.scanning.disabled = True
    settings.watching.label_selectors["v1", "configmaps"] = f"{os.environ['TAG']}=true"
    settings.watching.chunk_size = 500
    settings.queueing.idle_timeout = 0.1  # each object has a task, which by default lingers for 5 seconds
    go = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGUSR1, go.set)
    print(0, flush=True)  # tells the benchmark that the signal can be sent
    await go.wait()


@kopf.on.event("v1", "configmaps")
async def count(**_):
    tally.count()
