"""The handlers that `nsgate controller` runs when it is given none. They print one line of JSON for each call."""

import json
import os
import signal
import sys
from dataclasses import asdict

from nsgate.controller._context import Context, Key
from nsgate.controller._handlers import ANY_RESOURCE, GONE_SHAPE, OBJECT_SHAPE, Handler, Handlers
from nsgate.core.base.yamlio import Json


def printing_handlers(scope: str | None) -> Handlers:
    """A reconcile handler and a gone handler for every resource of the scope, or of all scopes."""
    return Handlers(
        scope,
        reconcile={ANY_RESOURCE: Handler(_present, OBJECT_SHAPE, [ANY_RESOURCE])},
        gone={ANY_RESOURCE: Handler(_print, GONE_SHAPE, [ANY_RESOURCE])},
        metadata_only=True,
    )


async def _present(_obj: Json, ctx: Context) -> None:
    await _print(ctx.key, "present", ctx)


async def _print(key: Key, state: str, _ctx: Context) -> None:
    try:
        print(json.dumps({**asdict(key), "state": state}), flush=True)
    except BrokenPipeError:
        # Nobody reads the output any more, so the process stops. Until then, output goes to /dev/null: otherwise every
        # call that is under way would send another signal, and a second signal cuts the clean-up short.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        signal.raise_signal(signal.SIGTERM)
