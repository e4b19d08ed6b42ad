"""Saves the reviews that the webhook answers, when it runs with `--record`.

A recording is one JSON file with the request, the response, and what the webhook knew at the time, so that `nsgate
replay` can repeat the decision. A recording holds no Secret's data, and the files are limited in number and size.
"""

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
_MAX_WAITING_BYTES = 48 << 20  # the limit on the reviews that are queued to be saved
_FILE_NAME = re.compile(r"review-[0-9]{20}\.json")
_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
_IDENTIFYING_METADATA = ("name", "generateName", "namespace", "labels", "finalizers", "deletionTimestamp")


class Circumstances(msgspec.Struct, rename="camel"):
    """What the webhook knew besides the review, as stored under a recording's key "nsgate".

    Most fields mean the same as in `Facts`.
    """

    version: Literal[1]
    phase: Phase
    system_ns: str = msgspec.field(name="home")
    namespace_labels: dict[str, str] | None = None
    settled: bool = True
    # The scope on which the authorizer found that the user lacks the verb `join`.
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
            version=1,
            phase=phase,
            system_ns=facts.system_ns,
            namespace_labels=labels,
            settled=facts.settled,
            lacks_join=lacks_join,
            lists=lists,
            held=list(facts.held),
            barred=list(facts.barred),
        )


def _encode_recording(body: bytes, answer: Json, circumstances: Circumstances) -> bytes | None:
    """The content of a recording, without secrets. None if it is too large even with its objects stripped."""
    request = msgspec.json.decode(body)["request"]
    user = request.get("userInfo")
    if user:
        user.pop("extra", None)  # some authenticators put credentials here
    objects = [request[key] for key in ("object", "oldObject") if request.get(key)]
    for obj in objects:
        meta = obj.get("metadata") or {}
        meta.pop("managedFields", None)
        if isinstance(meta.get("annotations"), dict):
            meta["annotations"].pop(_LAST_APPLIED, None)
        if request["resource"]["resource"] == "secrets" or obj.get("kind") == "Secret":
            _strip_to_identity(obj)  # other tools copy a Secret's data into annotations too
    recording = {**answer, "request": request, "nsgate": circumstances}
    data = msgspec.json.encode(recording)
    if len(data) >= MAX_FILE_BYTES:
        for obj in objects:
            _strip_to_identity(obj)
        data = msgspec.json.encode(recording)
    return data + b"\n" if len(data) < MAX_FILE_BYTES else None


def _strip_to_identity(obj: Json) -> None:
    """Removes everything from the object but its type and the metadata that a decision reads."""
    for key in obj.keys() - {"apiVersion", "kind", "metadata"}:
        del obj[key]
    meta = obj.get("metadata")
    if meta:
        obj["metadata"] = {key: meta[key] for key in _IDENTIFYING_METADATA if key in meta}


class Recorder:
    """Keeps the newest MAX_FILES reviews in a folder.

    Files are written in the background. If the disk is slow or full, recordings are dropped and no review has to wait.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        try:
            folder.mkdir(parents=True, exist_ok=True, mode=0o700)
            self._files = deque(sorted(path for path in folder.iterdir() if _FILE_NAME.fullmatch(path.name)))
        except OSError as error:
            raise Problem(f"--record: cannot use {folder}: {error.strerror}") from None
        if not os.access(folder, os.W_OK):
            raise Problem(f"--record: cannot write to {folder}")
        self._waiting: asyncio.Queue[tuple[bytes, Json, Circumstances]] = asyncio.Queue(MAX_FILES)
        self._waiting_bytes = 0

    def add(self, body: bytes, answer: Json, circumstances: Circumstances) -> None:
        """Queues a review to be saved, or drops the review if too much is waiting already."""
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
            except (OSError, ValueError, RecursionError, msgspec.DecodeError) as error:
                DROPPED.inc()
                log.warning("cannot record a review: %s", error)
            self._waiting_bytes -= len(body)

    def _save(self, body: bytes, answer: Json, circumstances: Circumstances) -> None:
        data = _encode_recording(body, answer, circumstances)
        if data is None:
            raise ValueError(f"its labels alone exceed {MAX_FILE_BYTES >> 10} KiB")
        while len(self._files) >= MAX_FILES:
            self._files.popleft().unlink(missing_ok=True)
        path = self._folder / f"review-{time.time_ns():020}.json"
        # The file is written under a hidden name first, so that a reader never sees half of it.
        partial = path.with_name(f".{path.name}")
        try:
            partial.touch(0o600)
            partial.write_bytes(data)
            self._files.append(partial.rename(path))
        finally:
            partial.unlink(missing_ok=True)
