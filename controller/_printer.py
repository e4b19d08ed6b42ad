"""The handlers of a controller that has none of its own: one JSON line per call."""

import json
import os
import signal
import sys
from dataclasses import asdict

from nsgate.controller._handlers import ANY_RESOURCE, Context, Handlers, Key
from nsgate.core.base.yamlio import Json


def printing_handlers(scope: str | None) -> Handlers:
    return Handlers(scope, {ANY_RESOURCE: _present}, {ANY_RESOURCE: _print}, metadata_only=True)


async def _present(_: Json, ctx: Context) -> None:
    await _print(ctx.key, "present", ctx)


async def _print(key: Key, state: str, _: Context) -> None:
    try:
        print(json.dumps({**asdict(key), "state": state}), flush=True)
    except BrokenPipeError:
        # Nobody is reading any more. Stop once, cleanly, however many calls are under way.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        signal.raise_signal(signal.SIGTERM)
