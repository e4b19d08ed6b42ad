"""Compares the responses of a replay with responses that were saved earlier, for `nsgate replay --expect`."""

import base64
import json
from collections import defaultdict, deque
from collections.abc import Iterable
from typing import NamedTuple

from nsgate.core.base.errors import Problem
from nsgate.core.base.yamlio import Json
from nsgate.webhook.replay import Outcome
from nsgate.webhook.saved import Saved


class _Expected(NamedTuple):
    where: str  # the saved response's file and line
    effect: Json


class Expectations:
    """The saved responses. A response is paired with a review by its uid, and in order where a uid recurs."""

    def __init__(self, responses: Iterable[Saved | Problem]) -> None:
        self._by_uid: defaultdict[str, deque[_Expected]] = defaultdict(deque)
        for saved in responses:
            if isinstance(saved, Problem):
                raise saved
            response = saved.value.get("response", saved.value)
            try:
                uid = str(response["uid"])
                effect = _effect_of(response)
            except (KeyError, TypeError, ValueError):
                raise Problem(f"{saved.where}: not a response; save those with `replay -o json`") from None
            self._by_uid[uid].append(_Expected(saved.where, effect))

    def differences(self, outcome: Outcome) -> list[str]:
        """How the outcome differs from the next saved response with its uid. That response is then used up."""
        candidates = self._by_uid[outcome.review.request.uid]
        if not candidates:
            return ["no saved response has this uid"]
        expected = candidates.popleft().effect
        actual = _effect_of(outcome.answer["response"])
        return [
            f"{key}: expected {json.dumps(expected[key])}, got {json.dumps(actual[key])}"
            for key in actual
            if actual[key] != expected[key]
        ]

    def unused(self) -> list[str]:
        """The file and line of each saved response that no review was paired with."""
        locations = []
        for candidates in self._by_uid.values():
            locations += [expected.where for expected in candidates]
        return locations


def _effect_of(response: Json) -> Json:
    """The part of a response that is compared. Messages are left out, so that better wording fails no user's check."""
    patch = json.loads(base64.b64decode(response["patch"])) if response.get("patch") else []
    return {"allowed": response["allowed"], "patch": patch, "warnings": len(response.get("warnings") or ())}
