"""Comparing replayed responses with saved responses, for `nsgate replay --expect`."""

import base64
import json
from collections import defaultdict, deque
from collections.abc import Iterable

from nsgate.core.base.errors import Problem
from nsgate.core.base.yamlio import Json
from nsgate.webhook.replay import Outcome
from nsgate.webhook.saved import Saved


class Expectations:
    """Saved responses, paired with reviews by uid and, where a uid recurs, in order."""

    def __init__(self, saved: Iterable[Saved | Problem]) -> None:
        self._by_uid: defaultdict[str, deque[tuple[str, Json]]] = defaultdict(deque)
        for each in saved:
            if isinstance(each, Problem):
                raise each
            response = each.value.get("response", each.value)
            try:
                self._by_uid[str(response["uid"])].append((each.where, _meaning(response)))
            except (KeyError, TypeError, ValueError):
                raise Problem(f"{each.where}: not a response; save those with `replay -o json`") from None

    def differences(self, outcome: Outcome) -> list[str]:
        waiting = self._by_uid[outcome.review.request.uid]
        if not waiting:
            return ["no saved response has this uid"]
        _, expected = waiting.popleft()
        return [
            f"{key}: expected {json.dumps(expected[key])}, got {json.dumps(value)}"
            for key, value in _meaning(outcome.answer["response"]).items()
            if value != expected[key]
        ]

    def unused(self) -> list[str]:
        return [where for waiting in self._by_uid.values() for where, _ in waiting]


def _meaning(response: Json) -> Json:
    """Messages are left out: their wording may improve, and must not fail users' checks."""
    patch = json.loads(base64.b64decode(response["patch"])) if response.get("patch") else []
    return {"allowed": response["allowed"], "patch": patch, "warnings": len(response.get("warnings") or ())}
