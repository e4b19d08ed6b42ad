"""Keeping the CA's Secret and the serving Secret, and their CAs in the registrations' caBundle.

The keeper has rights on those objects only while the config needs them, so its watches follow the config.
"""

import base64
import logging
import time
from datetime import UTC, datetime

from cryptography import x509

from nsgate.certs.renew import Secrets, certificates, listed_cas, renew, secret_data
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
from nsgate.core.runtime.process import Process
from nsgate.core.runtime.registered import registered
from nsgate.keeper.certificate_secrets import store_secret
from nsgate.keeper.failures import Failures
from nsgate.keeper.status_writer import StatusWriter

log = logging.getLogger("nsgate")

_SOAK_SECONDS = 5  # for every API server to see a new caBundle
_CHECK_SECONDS = 60


class Certificates:
    def __init__(self, process: Process, writer: StatusWriter) -> None:
        self._api, self._system_ns = process.api, process.system_ns
        self._sources = process.sources
        self._watches: Supervisor[Target] = Supervisor(self._wake_on)
        self._queue = WorkQueue(self._keep, self._failed, workers=1, ceiling=10)
        self._published_at: dict[x509.Certificate, float] = {}
        self._failures: Failures[None] = Failures(writer, "Certificate", "keep", lambda _: "the certificates")

    async def run(self) -> None:
        await self._sources.ready.wait()
        with self._sources.changed.connected(self._follow_config):
            self._follow_config()
            await together(self._queue.run(), self._watches.run())

    def _registration_kinds(self) -> tuple[Kind, ...]:
        return REGISTRATIONS if needs.needs_webhook(self._sources.config) else ()

    def _follow_config(self) -> None:
        targets = [Target(kind, metadata_only=True) for kind in self._registration_kinds()]
        if needs.needs_certificates(self._sources.config):
            for name in install.CERTIFICATE_SECRETS:
                targets.append(Target(SECRETS, self._system_ns, name, metadata_only=True))
        self._watches.want(targets)
        self._queue.add(None)

    async def _wake_on(self, target: Target) -> None:
        ours = (*install.REGISTRATION_PARTS, *install.CERTIFICATE_SECRETS)
        store: Store[str] = Store(lambda obj: obj["metadata"]["resourceVersion"] if key_of(obj)[1] in ours else None)
        store.settled.connect(lambda: self._queue.add(None))
        await Watcher(self._api, target, store).run()

    async def _keep(self, _: None) -> float | None:
        if not needs.needs_certificates(self._sources.config):
            self._failures.forget(None)
            return None
        registrations = [
            (kind, obj) for kind in self._registration_kinds() for obj in await registered(self._api, kind)
        ]
        bundles = {bundle for _, obj in registrations for bundle in ca_bundles(obj.get("webhooks"))}
        by_bundle = [certificates(base64.b64decode(bundle)) for bundle in sorted(bundles)]
        published = [ca for cas in by_bundle for ca in cas]
        now = time.monotonic()
        everywhere = [ca for ca in published if all(ca in cas for cas in by_bundle)]
        self._published_at = {ca: self._published_at.get(ca, now) for ca in everywhere}
        trusted = [ca for ca, since in self._published_at.items() if now - since >= _SOAK_SECONDS]

        ca_secret = await self._api.get(SECRETS.path(self._system_ns, install.CA_SECRET))
        serving_secret = await self._api.get(SECRETS.path(self._system_ns, install.TLS_SECRET))
        stored = Secrets(ca=secret_data(ca_secret or {}), serving=secret_data(serving_secret or {}))
        if not bundles:  # no entry calls us, so there is no one to wait for
            trusted = listed_cas(stored)
        hosts = install.served_hosts(self._system_ns)
        wanted = renew(stored, hosts, datetime.now(UTC), published=published, trusted=trusted)
        # The CA goes first. A keeper that loses a race for it stops here, before anything depends on its own CA.
        await store_secret(self._api, self._system_ns, install.CA_SECRET, ca_secret, wanted.ca)
        await store_secret(self._api, self._system_ns, install.TLS_SECRET, serving_secret, wanted.serving)
        ca_bundle = base64.b64encode(wanted.ca["ca.crt"]).decode()
        for kind, registration in registrations:
            await self._publish(kind, registration, ca_bundle)
        self._failures.forget(None)
        return _CHECK_SECONDS if len(trusted) == len(self._published_at) else _SOAK_SECONDS

    async def _publish(self, kind: Kind, registration: Json, bundle: str) -> None:
        patch = [
            {"op": "add", "path": f"/webhooks/{index}/clientConfig/caBundle", "value": bundle}
            for index, current in enumerate(ca_bundles(registration.get("webhooks")))
            if current != bundle
        ]
        if patch:
            version = registration["metadata"]["resourceVersion"]
            patch.append({"op": "replace", "path": "/metadata/resourceVersion", "value": version})
            await self._api.call("PATCH", kind.path(*key_of(registration)), body=patch, content_type=JSON_PATCH)
            log.info("published caBundle in the %s", kind.kind)

    def _failed(self, _: None, error: BaseException) -> None:
        if not isinstance(error, Conflict | ObjectMissing):
            self._failures.note(None, error)
