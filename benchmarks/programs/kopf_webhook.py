"""A kopf webhook that sets the label TAG. The registration's namespaceSelector picks the namespaces, at no cost."""

import os

import kopf

TAG = os.environ["TAG"]


@kopf.on.startup()
async def configure(settings, **_):
    settings.posting.enabled = False
    settings.scanning.disabled = True
    port = int(os.environ["PORT"])
    pair = os.environ["PAIR"]  # one file with the certificate and its key
    settings.admission.server = kopf.WebhookServer(addr="127.0.0.1", port=port, certfile=pair, pkeyfile=pair)


@kopf.on.mutate("v1", "pods", id="tag")
@kopf.on.mutate("v1", "configmaps", id="tag")
async def tag(patch, **_):
    patch.metadata.labels[TAG] = "true"
