"""As nsgate_handlers.py, but holding the client that a handler writes with."""

import tally

from nsgate.controller import Controller

controller = Controller(scope="a")


@controller.reconcile("configmaps")
async def count(obj, ctx):
    assert ctx.client
    tally.count()
