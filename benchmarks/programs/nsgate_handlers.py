"""An nsgate controller whose handler only counts its calls."""

import tally

from nsgate.controller import Controller

controller = Controller(scope="a")


@controller.reconcile("configmaps")
async def count(obj, ctx):
    tally.count()
