"""A server's TLS context, which follows the certificate Secret or a folder."""

import asyncio
import logging
import ssl
from contextlib import suppress
from pathlib import Path

from prometheus_client import Gauge

from nsgate.certs.renew import Data, certificates, secret_data
from nsgate.core.kube.client.api import Api
from nsgate.core.kube.client.transport import as_file
from nsgate.core.kube.kinds import SECRETS
from nsgate.core.kube.watch.store import Store
from nsgate.core.kube.watch.watcher import Target, Watcher
from nsgate.core.model import install

log = logging.getLogger("nsgate")
EXPIRY = Gauge("nsgate_certificate_expiry_seconds", "When the served certificate expires, in Unix time.")
_POLL_SECONDS = 2


class ServingCertificate:
    """New connections get the newest usable certificate. One that is missing or broken changes nothing."""

    def __init__(self) -> None:
        self.context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.ready = asyncio.Event()
        self._tried = b""

    async def follow(self, api: Api, system_ns: str, folder: Path | None) -> None:
        await (self._follow_folder(folder) if folder else self._follow_secret(api, system_ns))

    async def _follow_folder(self, folder: Path) -> None:
        """Polls, as a mounted Secret changes by a swap of symbolic links that file watchers miss."""
        while True:
            data = {}
            with suppress(OSError):
                data = {name: (folder / name).read_bytes() for name in ("tls.crt", "tls.key")}
            self._load(data, str(folder))
            await asyncio.sleep(_POLL_SECONDS)

    async def _follow_secret(self, api: Api, system_ns: str) -> None:
        store = Store(secret_data)
        title = f"Secret {system_ns}/{install.TLS_SECRET}"
        store.settled.connect(lambda: self._load(store.get(system_ns, install.TLS_SECRET) or {}, title))
        await Watcher(api, Target(SECRETS, system_ns, install.TLS_SECRET), store).run()

    def _load(self, data: Data, source: str) -> None:
        both = data.get("tls.crt", b"") + b"\n" + data.get("tls.key", b"")
        if both == self._tried:
            return
        self._tried = both
        outcome = "still serving the last one" if self.ready.is_set() else "waiting for one"
        try:
            # A failed load spoils a context, so a spare one goes first.
            with as_file(both) as file:
                for context in (ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), self.context):
                    context.load_cert_chain(str(file), password="")
        except ssl.SSLError:
            log.warning("%s holds no usable certificate; %s", source, outcome)
            return
        self.ready.set()
        for leaf in certificates(data["tls.crt"])[:1]:
            EXPIRY.set(leaf.not_valid_after_utc.timestamp())
            log.info("serving the certificate from %s, good until %s", source, leaf.not_valid_after_utc)
