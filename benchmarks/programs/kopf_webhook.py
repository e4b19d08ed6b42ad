"""Tagging with kopf. Membership is left to the registration's namespaceSelector, so it costs kopf nothing."""

import os

import kopf

TAG = os.environ["TAG"]


@kopf.on.startup()
async def configure(settings, **_):
    settings.posting.enabled = False
    settings.scanning.disabled = True
    port, pair = int(os.environ["PORT"]), os.environ["PAIR"]
    settings.admission.server = kopf.WebhookServer(addr="127.0.0.1", port=port, certfile=pair, pkeyfile=pair)


@kopf.on.mutate("v1", "pods", id="tag")
@kopf.on.mutate("v1", "configmaps", id="tag")
async def tag(patch, **_):
    patch.metadata.labels[TAG] = "true"
