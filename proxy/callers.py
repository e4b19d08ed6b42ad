"""Who a token belongs to."""

import hashlib
import time
from collections import OrderedDict
from typing import NamedTuple

from nsgate.core.kube.client.api import Api
from nsgate.core.kube.kinds import built_in

_REVIEWS = built_in("authentication.k8s.io/v1", "TokenReview")
_POD_UID, _POD_NAME = "authentication.kubernetes.io/pod-uid", "authentication.kubernetes.io/pod-name"
_SECONDS = 10
_MAX_ENTRIES = 1024


class Caller(NamedTuple):
    username: str
    pod: str = ""  # the uid of the Pod that the token is bound to
    pod_name: str = ""

    @property
    def replica(self) -> str:
        return f"{self.pod_name}/{self.pod}"


class Callers:
    """Remembers each answer briefly, under the token's hash."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._known: OrderedDict[bytes, tuple[float, Caller]] = OrderedDict()

    async def identify(self, token: str) -> Caller | None:
        """None for a token that the API server does not accept. That may be a passing fault, so it is not kept."""
        key, now = hashlib.sha256(token.encode()).digest(), time.monotonic()
        until, caller = self._known.get(key, (0, None))
        if now < until:
            return caller
        review = await self._api.call("POST", _REVIEWS.path(), body={"spec": {"token": token}}, seconds=10)
        if not review.get("status", {}).get("authenticated"):
            return None
        user = review["status"]["user"]
        extra = user.get("extra", {})
        caller = Caller(user["username"], extra.get(_POD_UID, [""])[0], extra.get(_POD_NAME, [""])[0])
        self._known[key] = now + _SECONDS, caller
        self._known.move_to_end(key)
        if len(self._known) > _MAX_ENTRIES:
            self._known.popitem(last=False)
        return caller
