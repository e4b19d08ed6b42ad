"""An nsgate controller whose handler applies a Secret for each ConfigMap, and counts its calls."""

import base64

import tally

from nsgate.controller import Controller

controller = Controller(scope="a")


@controller.reconcile("configmaps")
async def keep_child(obj, ctx):
    data = {"a": base64.b64encode(obj["data"]["setting-0"].encode()).decode()}
    await ctx.apply({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": ctx.key.name}, "data": data})
    tally.count()
