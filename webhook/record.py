"""Saving reviews for `nsgate replay`, without secrets and within bounds."""

import asyncio
import logging
import os
import re
import time
from collections import deque
from pathlib import Path
from typing import Literal

import msgspec
from prometheus_client import Counter

from nsgate.core.base.errors import Problem
from nsgate.core.base.yamlio import Json
from nsgate.webhook.decide import Facts, Phase

log = logging.getLogger("nsgate")
DROPPED = Counter("nsgate_recordings_dropped", "Reviews that --record could not save.")

MAX_FILES = 1000
MAX_FILE_BYTES = 256 << 10
_MAX_WAITING_BYTES = 48 << 20
_OURS = re.compile(r"review-[0-9]{20}\.json")
_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
_IDENTITY = ("name", "generateName", "namespace", "labels", "finalizers", "deletionTimestamp")


class Circumstances(msgspec.Struct, rename="camel"):
    """What the webhook knew besides the review. Stored under the recording's key "nsgate"."""

    version: Literal[1]
    phase: Phase
    system_ns: str = msgspec.field(name="home")
    namespace_labels: dict[str, str] | None = None
    settled: bool = True
    lacks_join: str | None = None
    # For each live list that was readable, the patterns that match the namespace.
    lists: dict[str, list[str]] = {}
    held: list[str] = []
    barred: list[str] = []

    @classmethod
    def of(cls, phase: Phase, namespace: str, facts: Facts, lacks_join: str | None) -> "Circumstances":
        labels = None if facts.namespace_labels is None else dict(facts.namespace_labels)
        lists = {name: names.touching(namespace) for name, names in facts.lists.items()}
        return cls(
            1, phase, facts.system_ns, labels, facts.settled, lacks_join, lists, list(facts.held), list(facts.barred)
        )


def redact(body: bytes, answer: Json, circumstances: Circumstances) -> bytes | None:
    """The recording, or None if it does not fit even with its objects cut down to their identity."""
    request = msgspec.json.decode(body)["request"]
    if user := request.get("userInfo"):
        user.pop("extra", None)  # some authenticators put credentials here
    objects = [obj for key in ("object", "oldObject") if (obj := request.get(key))]
    for obj in objects:
        meta = obj.get("metadata") or {}
        meta.pop("managedFields", None)
        if isinstance(meta.get("annotations"), dict):
            meta["annotations"].pop(_LAST_APPLIED, None)
        if request["resource"]["resource"] == "secrets" or obj.get("kind") == "Secret":
            _cut(obj)  # other tools copy a Secret's data into annotations too
    recording = {**answer, "request": request, "nsgate": circumstances}
    data = msgspec.json.encode(recording)
    if len(data) >= MAX_FILE_BYTES:
        for obj in objects:
            _cut(obj)
        data = msgspec.json.encode(recording)
    return data + b"\n" if len(data) < MAX_FILE_BYTES else None


def _cut(obj: Json) -> None:
    for key in obj.keys() - {"apiVersion", "kind", "metadata"}:
        del obj[key]
    if meta := obj.get("metadata"):
        obj["metadata"] = {key: meta[key] for key in _IDENTITY if key in meta}


class Recorder:
    """Keeps the newest MAX_FILES reviews. A slow or full disk costs recordings, never a write."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        try:
            folder.mkdir(parents=True, exist_ok=True, mode=0o700)
            self._files = deque(sorted(path for path in folder.iterdir() if _OURS.fullmatch(path.name)))
        except OSError as error:
            raise Problem(f"--record: cannot use {folder}: {error.strerror}") from None
        if not os.access(folder, os.W_OK):
            raise Problem(f"--record: cannot write to {folder}")
        self._waiting: asyncio.Queue[tuple[bytes, Json, Circumstances]] = asyncio.Queue(MAX_FILES)
        self._waiting_bytes = 0

    def add(self, body: bytes, answer: Json, circumstances: Circumstances) -> None:
        if self._waiting.full() or self._waiting_bytes + len(body) > _MAX_WAITING_BYTES:
            DROPPED.inc()
            return
        self._waiting_bytes += len(body)
        self._waiting.put_nowait((body, answer, circumstances))

    async def run(self) -> None:
        while True:
            body, answer, circumstances = await self._waiting.get()
            try:
                await asyncio.to_thread(self._save, body, answer, circumstances)
            except (OSError, ValueError, RecursionError) as error:
                DROPPED.inc()
                log.warning("cannot record a review: %s", error)
            self._waiting_bytes -= len(body)

    def _save(self, body: bytes, answer: Json, circumstances: Circumstances) -> None:
        if (data := redact(body, answer, circumstances)) is None:
            raise ValueError(f"its labels alone exceed {MAX_FILE_BYTES >> 10} KiB")
        while len(self._files) >= MAX_FILES:
            self._files.popleft().unlink(missing_ok=True)
        path = self._folder / f"review-{time.time_ns():020}.json"
        partial = path.with_name(f".{path.name}")
        try:
            partial.touch(0o600)
            partial.write_bytes(data)
            self._files.append(partial.rename(path))
        finally:
            partial.unlink(missing_ok=True)
