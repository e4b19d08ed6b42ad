"""Reads nsgate's webhook registrations as they are stored, for the keeper and for `nsgate status`."""

from nsgate.core.base.yamlio import Json
from nsgate.core.kube.client.api import Api
from nsgate.core.kube.kinds import Kind
from nsgate.core.model.install import REGISTRATION_PARTS


async def registered(api: Api, kind: Kind) -> list[Json]:
    """nsgate's registrations of one kind, mutating or validating. A large config is split over several."""
    return [obj async for obj in api.items(kind.path()) if obj["metadata"]["name"] in REGISTRATION_PARTS]
