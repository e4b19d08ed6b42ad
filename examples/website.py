"""A complete operator, which gives each Website a Deployment and a Service. See docs/guides/write-an-operator.md."""

from typing import Any

from pydantic import BaseModel

from nsgate.controller import Context, Controller, Key

controller = Controller()
SITES = "websites.example.com"


class Spec(BaseModel):
    image: str
    secret: str


class Website(BaseModel):
    spec: Spec


@controller.index(SITES)
def by_secret(site: Website) -> list[str]:
    return [site.spec.secret]


@controller.map("secrets")
def sites_using(_: dict[str, Any], ctx: Context) -> list[Key]:
    return ctx.find(by_secret, ctx.key.name)


@controller.reconcile(SITES, owns=["deployments.apps", "services"])
async def deploy(site: Website, ctx: Context) -> None:
    secret = ctx.get("secrets", ctx.key.namespace, site.spec.secret)
    if not secret:
        await ctx.set_condition("Deployed", False, "NoSecret", f"Secret {site.spec.secret} does not exist")
        return

    metadata = {"name": ctx.key.name}
    labels = {"website": ctx.key.name}
    annotations = {"example.com/secret-version": secret["metadata"]["resourceVersion"]}  # a change restarts the Pods
    container = {"name": "web", "image": site.spec.image, "envFrom": [{"secretRef": {"name": site.spec.secret}}]}
    template = {"metadata": {"labels": labels, "annotations": annotations}, "spec": {"containers": [container]}}
    deployment_spec = {"selector": {"matchLabels": labels}, "template": template}
    await ctx.apply({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": deployment_spec})

    service_spec = {"selector": labels, "ports": [{"name": "http", "port": 80}]}
    await ctx.apply({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": service_spec})
    await ctx.set_condition("Deployed", True, "Applied")


@controller.cleanup(SITES)
async def drop_cache(_: dict[str, Any], ctx: Context) -> None:
    # The site's Pods create this ConfigMap with no owner, so the garbage collector would leave it behind.
    await ctx.delete("configmaps", f"{ctx.key.name}-cache")
