"""A whole operator. docs/guides/write-an-operator.md explains it, and examples/website.yaml is its config."""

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
    if not (secret := ctx.get("secrets", ctx.key.namespace, site.spec.secret)):
        return await ctx.set_condition("Deployed", False, "NoSecret", f"Secret {site.spec.secret} does not exist")
    meta, labels = {"name": ctx.key.name}, {"website": ctx.key.name}
    container = {"name": "web", "image": site.spec.image, "envFrom": [{"secretRef": {"name": site.spec.secret}}]}
    version = {"example.com/secret-version": secret["metadata"]["resourceVersion"]}
    template = {"metadata": {"labels": labels, "annotations": version}, "spec": {"containers": [container]}}
    spec = {"selector": {"matchLabels": labels}, "template": template}
    await ctx.apply({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": meta, "spec": spec})
    service = {"selector": labels, "ports": [{"name": "http", "port": 80}]}
    await ctx.apply({"apiVersion": "v1", "kind": "Service", "metadata": meta, "spec": service})
    return await ctx.set_condition("Deployed", True, "Applied")


@controller.cleanup(SITES)
async def drop_cache(_: dict[str, Any], ctx: Context) -> None:
    await ctx.delete("configmaps", f"{ctx.key.name}-cache")  # which the site makes itself, so it has no owner
