"""The handlers of a controller that has none of its own: one JSON line per call."""

import json
import os
import signal
import sys
from dataclasses import asdict

from nsgate.controller._context import Context, Key
from nsgate.controller._handlers import ANY_RESOURCE, Handler, Handlers
from nsgate.core.base.yamlio import Json


def printing_handlers(scope: str | None) -> Handlers:
    present = Handler(_present, "all", ("obj", "ctx"), ANY_RESOURCE)
    gone = Handler(_print, "all", ("key", "why", "ctx"), ANY_RESOURCE)
    return Handlers(scope, {ANY_RESOURCE: present}, {ANY_RESOURCE: gone}, metadata_only=True)


async def _present(_: Json, ctx: Context) -> None:
    await _print(ctx.key, "present", ctx)


async def _print(key: Key, state: str, _: Context) -> None:
    try:
        print(json.dumps({**asdict(key), "state": state}), flush=True)
    except BrokenPipeError:
        # Nobody is reading any more. Stop once, cleanly, however many calls are under way.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        signal.raise_signal(signal.SIGTERM)
