"""Keeps the CA's Secret and the serving Secret up to date, and their CAs in the caBundle of nsgate's registrations.

One pass reads all those objects and writes what has changed. A pass runs whenever one of the objects changes, and at
least once a minute. The keeper has rights on the objects only while the config needs them, so the watches follow the
config.
"""

import base64
import logging
import time
from datetime import UTC, datetime

from cryptography import x509

from nsgate.certs.renew import Secrets, certificates, listed_cas, renew
from nsgate.certs.secrets import secret_data
from nsgate.core.base.queue import WorkQueue
from nsgate.core.base.tasks import Supervisor, together
from nsgate.core.base.yamlio import Json
from nsgate.core.kube.client.api import JSON_PATCH
from nsgate.core.kube.errors import Conflict, ObjectMissing
from nsgate.core.kube.kinds import REGISTRATIONS, SECRETS, Kind
from nsgate.core.kube.watch.store import Store, key_of
from nsgate.core.kube.watch.watcher import Target, Watcher
from nsgate.core.model import install, needs
from nsgate.core.model.authorities import ca_bundles
from nsgate.core.model.status import KeeperProblem
from nsgate.core.runtime.process import Process
from nsgate.core.runtime.registered import registered
from nsgate.keeper.certificates.secrets import store_secret
from nsgate.keeper.status.failures import Failures
from nsgate.keeper.status.writer import StatusWriter

log = logging.getLogger("nsgate")

_PROPAGATION_SECONDS = 5  # for every API server to see a new caBundle
_CHECK_SECONDS = 60
_OWN_NAMES = (*install.REGISTRATION_PARTS, *install.CERTIFICATE_SECRETS)
_THE_CERTIFICATES = "the certificates"  # the only key of the queue and of the failures


class Renewal:
    """Renews the certificates and publishes their CAs, one pass at a time."""

    def __init__(self, process: Process, writer: StatusWriter) -> None:
        self._api = process.api
        self._system_ns = process.system_ns
        self._sources = process.sources
        self._watches: Supervisor[Target] = Supervisor(self._watch)
        self._queue: WorkQueue[str] = WorkQueue(self._run_pass, self._note_failure, workers=1, ceiling=10)
        self._failures: Failures[str] = Failures(writer, "Certificate", "keep")
        self._in_every_bundle_since: dict[x509.Certificate, float] = {}

    async def run(self) -> None:
        await self._sources.ready.wait()
        with self._sources.changed.connected(self._configure):
            self._configure()
            await together(self._queue.run(), self._watches.run())

    def problems(self) -> list[KeeperProblem]:
        return self._failures.problems()

    def _configure(self) -> None:
        targets = [Target(kind, metadata_only=True) for kind in self._registration_kinds()]
        if needs.needs_certificates(self._sources.config):
            for name in install.CERTIFICATE_SECRETS:
                targets.append(Target(SECRETS, self._system_ns, name, metadata_only=True))
        self._watches.want(targets)
        self._queue_pass()

    def _registration_kinds(self) -> tuple[Kind, ...]:
        return REGISTRATIONS if needs.needs_webhook(self._sources.config) else ()

    def _queue_pass(self) -> None:
        self._queue.add(_THE_CERTIFICATES)

    async def _watch(self, target: Target) -> None:
        """Queues a pass whenever one of nsgate's own objects changes. The pass reads the objects afresh."""
        versions = Store(_version_if_own)
        versions.settled.connect(self._queue_pass)
        await Watcher(self._api, target, versions).run()

    async def _run_pass(self, _: str) -> float | None:
        """Runs one pass. Returns the seconds until the next, or None if the config needs no certificates."""
        if not needs.needs_certificates(self._sources.config):
            self._failures.forget(_THE_CERTIFICATES)
            return None
        registrations = await self._read_registrations()
        bundles = _distinct_bundles(registrations)
        published = []
        for bundle in bundles:
            published += bundle
        trusted = self._trusted_cas(published, bundles)

        ca_secret = await self._api.get(SECRETS.path(self._system_ns, install.CA_SECRET))
        serving_secret = await self._api.get(SECRETS.path(self._system_ns, install.TLS_SECRET))
        stored = Secrets(ca=secret_data(ca_secret or {}), serving=secret_data(serving_secret or {}))
        if not bundles:  # no registration calls the webhook, so there is no API server to wait for
            trusted = listed_cas(stored)
        hosts = install.served_hosts(self._system_ns)
        wanted = renew(stored, hosts, datetime.now(UTC), published=published, trusted=trusted)

        # The CA goes first. A keeper that loses a race for it stops here, before anything depends on its own CA.
        await store_secret(self._api, self._system_ns, install.CA_SECRET, ca_secret, wanted.ca)
        await store_secret(self._api, self._system_ns, install.TLS_SECRET, serving_secret, wanted.serving)
        ca_bundle = base64.b64encode(wanted.ca["ca.crt"]).decode()
        for kind, registration in registrations:
            await self._publish(kind, registration, ca_bundle)
        self._failures.forget(_THE_CERTIFICATES)

        all_are_trusted = len(trusted) == len(self._in_every_bundle_since)
        return _CHECK_SECONDS if all_are_trusted else _PROPAGATION_SECONDS

    async def _read_registrations(self) -> list[tuple[Kind, Json]]:
        registrations = []
        for kind in self._registration_kinds():
            registrations += [(kind, registration) for registration in await registered(self._api, kind)]
        return registrations

    def _trusted_cas(
        self, published: list[x509.Certificate], bundles: list[list[x509.Certificate]]
    ) -> list[x509.Certificate]:
        """The CAs that have been in every caBundle for long enough. Also records since when each has been there."""
        now = time.monotonic()
        since = {}
        for ca in published:
            if all(ca in bundle for bundle in bundles):
                since[ca] = self._in_every_bundle_since.get(ca, now)
        self._in_every_bundle_since = since
        return [ca for ca in since if now - since[ca] >= _PROPAGATION_SECONDS]

    async def _publish(self, kind: Kind, registration: Json, ca_bundle: str) -> None:
        """Sets the caBundle of every entry where it differs. Fails if the registration changed after it was read."""
        patch = [
            {"op": "add", "path": f"/webhooks/{index}/clientConfig/caBundle", "value": ca_bundle}
            for index, current in enumerate(ca_bundles(registration.get("webhooks")))
            if current != ca_bundle
        ]
        if not patch:
            return
        version = registration["metadata"]["resourceVersion"]
        patch.append({"op": "replace", "path": "/metadata/resourceVersion", "value": version})
        await self._api.call("PATCH", kind.path(*key_of(registration)), body=patch, content_type=JSON_PATCH)
        log.info("published caBundle in the %s", kind.kind)

    def _note_failure(self, key: str, error: BaseException) -> None:
        """Reports an error, unless it is a lost race. After that, the next pass starts from what the winner stored."""
        if not isinstance(error, Conflict | ObjectMissing):
            self._failures.note(key, error)


def _version_if_own(obj: Json) -> str | None:
    meta = obj["metadata"]
    return str(meta["resourceVersion"]) if meta["name"] in _OWN_NAMES else None


def _distinct_bundles(registrations: list[tuple[Kind, Json]]) -> list[list[x509.Certificate]]:
    """The CAs in each different caBundle of the registrations' entries."""
    encoded: set[str] = set()
    for _, registration in registrations:
        encoded.update(ca_bundles(registration.get("webhooks")))
    return [certificates(base64.b64decode(bundle)) for bundle in sorted(encoded)]
