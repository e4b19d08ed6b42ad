"""Finding out whose token a request carries, by asking the API server with a TokenReview."""

import hashlib
from typing import NamedTuple

from cachetools import TTLCache

from nsgate.core.kube.client.api import Api
from nsgate.core.kube.kinds import built_in

_TOKEN_REVIEWS = built_in("authentication.k8s.io/v1", "TokenReview")
_POD_UID = "authentication.kubernetes.io/pod-uid"
_POD_NAME = "authentication.kubernetes.io/pod-name"
_REMEMBERED_SECONDS = 10
_MAX_REMEMBERED = 1024


class Caller(NamedTuple):
    """The owner of a token. `pod` and `pod_name` are empty if the token is bound to no Pod."""

    username: str
    pod: str = ""  # the Pod's uid
    pod_name: str = ""

    @property
    def replica(self) -> str:
        """The name by which the shards know the caller's Pod."""
        return f"{self.pod_name}/{self.pod}"


class Callers:
    """Identifies callers, and remembers each for a few seconds under a hash of its token."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._known: TTLCache[bytes, Caller] = TTLCache(_MAX_REMEMBERED, _REMEMBERED_SECONDS)

    async def identify(self, token: str) -> Caller | None:
        """Returns a token's owner, or None if the token is rejected. A rejection may be brief, so it is not cached."""
        key = hashlib.sha256(token.encode()).digest()
        if caller := self._known.get(key):
            return caller
        review = await self._api.call("POST", _TOKEN_REVIEWS.path(), body={"spec": {"token": token}}, seconds=10)
        if not review.get("status", {}).get("authenticated"):
            return None
        user = review["status"]["user"]
        extra = user.get("extra", {})
        caller = Caller(user["username"], pod=extra.get(_POD_UID, [""])[0], pod_name=extra.get(_POD_NAME, [""])[0])
        self._known[key] = caller
        return caller
