"""Who a token belongs to."""

import hashlib
import time
from collections import OrderedDict

from nsgate.core.kube.api import Api
from nsgate.core.kube.kinds import built_in

_REVIEWS = built_in("authentication.k8s.io/v1", "TokenReview")
_SECONDS = 10
_MAX_ENTRIES = 1024


class Callers:
    """Remembers each answer briefly, under the token's hash."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._known: OrderedDict[bytes, tuple[float, str]] = OrderedDict()

    async def identify(self, token: str) -> str:
        """The username, or "" for a token that the API server does not accept."""
        key, now = hashlib.sha256(token.encode()).digest(), time.monotonic()
        until, username = self._known.get(key, (0, ""))
        if now >= until:
            review = await self._api.call("POST", _REVIEWS.path(), body={"spec": {"token": token}}, seconds=10)
            status = review.get("status", {})
            username = status["user"]["username"] if status.get("authenticated") else ""
            self._known[key] = now + _SECONDS, username
            self._known.move_to_end(key)
            if len(self._known) > _MAX_ENTRIES:
                self._known.popitem(last=False)
        return username
