"""Writes a certificate Secret so that, of two Pods of `nsgate keeper` that have read the same state, only one succeeds.

Two keepers can overlap for a moment when the Lease changes hands. If both wrote, each could store a CA of its own.
"""

import base64
import logging
import uuid

from nsgate.certs.secrets import Data, secret_data
from nsgate.core.base.yamlio import Json
from nsgate.core.kube.client.api import Api
from nsgate.core.kube.kinds import SECRETS
from nsgate.core.model import install

log = logging.getLogger("nsgate")

# The keys that the keeper removes when it no longer wants them. Any other key belongs to someone else.
_REMOVABLE_KEYS = ("ca.key", "next.key")


async def store_secret(api: Api, system_ns: str, name: str, found: Json | None, wanted: Data) -> None:
    """Makes the Secret hold `wanted`. Raises Conflict or ObjectMissing if the Secret is no longer as `found`."""
    stored = secret_data(found or {})
    changes: dict[str, str | None] = {key: None for key in _REMOVABLE_KEYS if key in stored and key not in wanted}
    for key, value in wanted.items():
        if stored.get(key) != value:
            changes[key] = base64.b64encode(value).decode()
    if not changes:
        return
    path = SECRETS.path(system_ns, name)
    metadata = {"name": name, "labels": install.LABELS}
    if found:
        metadata["resourceVersion"] = found["metadata"]["resourceVersion"]
        await api.patch(path, {"metadata": metadata, "data": changes})
    else:
        await _create(api, path, {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": changes})
    log.info("wrote Secret %s", name)


async def _create(api: Api, path: str, manifest: Json) -> None:
    """Creates by server-side apply, because RBAC can limit an apply to one name, and cannot limit a POST.

    The apply is not forced, and its field manager is new. So it conflicts with whatever another keeper has just stored.
    """
    query = {"fieldManager": f"{install.process_name('keeper')}-{uuid.uuid4().hex[:8]}"}
    await api.call("PATCH", path, query=query, body=manifest, content_type="application/apply-patch+yaml")
