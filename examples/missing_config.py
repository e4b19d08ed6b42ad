"""Warns about Deployments whose Pods need a ConfigMap that does not exist, before they fail to start.

These handlers only read, so they need no account of their own. The config must have a scope "demo" that lists
configmaps and deployments.apps. Run them with `nsgate controller --handlers examples/missing_config.py`.
"""

from datetime import timedelta
from typing import Any, Literal

from nsgate.controller import Context, Controller, Key

controller = Controller(scope="demo")
reported: dict[Key, list[str]] = {}  # for each Deployment, the missing ConfigMaps that were last logged


def needed_config_maps(deployment: dict[str, Any]) -> set[str]:
    """The names of the ConfigMaps without which the Deployment's Pods cannot start."""
    pod = deployment["spec"]["template"]["spec"]
    references = [volume.get("configMap") for volume in pod.get("volumes", [])]
    for container in pod["containers"] + pod.get("initContainers", []):
        references += [source.get("configMapRef") for source in container.get("envFrom", [])]
        references += [variable.get("valueFrom", {}).get("configMapKeyRef") for variable in container.get("env", [])]
    return {reference["name"] for reference in references if reference and not reference.get("optional")}


@controller.reconcile("deployments.apps")
async def check(deployment: dict[str, Any], ctx: Context) -> timedelta:
    needed = needed_config_maps(deployment)
    missing = sorted(name for name in needed if ctx.get("configmaps", ctx.key.namespace, name) is None)
    if missing != reported.get(ctx.key):
        reported[ctx.key] = missing
        if missing:
            ctx.log.warning("needs missing ConfigMaps: %s", ", ".join(missing))
        else:
            ctx.log.info("has all its ConfigMaps")
    # A change of a ConfigMap does not trigger this handler, so return the delay until the next check.
    return timedelta(seconds=2 if missing else 60)


@controller.gone("deployments.apps")
async def forget(key: Key, why: Literal["left", "deleted"], ctx: Context) -> None:
    """Forgets a Deployment that was deleted, or whose namespace left the scope."""
    reported.pop(key, None)
    ctx.log.info("no longer checked: %s", why)


if __name__ == "__main__":
    controller.run()
