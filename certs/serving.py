"""The TLS context of the webhook and of the proxy, which takes up a renewed certificate with no restart.

The certificate comes from the Secret that the keeper writes, or from the folder that `--cert-dir` names.
"""

import asyncio
import logging
import ssl
from contextlib import suppress
from pathlib import Path

from prometheus_client import Gauge

from nsgate.certs.secrets import Data, secret_data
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
    """Keeps the newest usable certificate in `context`, for new connections.

    `ready` is set once there is a certificate. If a later certificate is missing or broken, the last good one stays.
    """

    def __init__(self) -> None:
        self.context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.ready = asyncio.Event()
        self._last_tried = b""  # the certificate and key that were last loaded or rejected

    async def follow(self, api: Api, system_ns: str, folder: Path | None) -> None:
        """Loads each new certificate until cancelled: from `folder` if that is given, and otherwise from the Secret."""
        if folder:
            await self._follow_folder(folder)
        else:
            await self._follow_secret(api, system_ns)

    async def _follow_folder(self, folder: Path) -> None:
        """Polls the folder, because a mounted Secret changes by a swap of symbolic links that file watchers miss."""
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
        certificate_and_key = data.get("tls.crt", b"") + b"\n" + data.get("tls.key", b"")
        if certificate_and_key == self._last_tried:
            return
        self._last_tried = certificate_and_key
        try:
            with as_file(certificate_and_key) as file:
                # A failed load leaves a context unusable, so the certificate is tried in a spare context first.
                ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(str(file), password="")
                self.context.load_cert_chain(str(file), password="")
                expiry = _expiry_of(str(file))
        except ssl.SSLError:
            outcome = "still serving the last one" if self.ready.is_set() else "waiting for one"
            log.warning("%s holds no usable certificate; %s", source, outcome)
            return
        self.ready.set()
        EXPIRY.set(ssl.cert_time_to_seconds(expiry))
        log.info("serving the certificate from %s, good until %s", source, expiry)


def _expiry_of(file: str) -> str:
    """Reads when the first certificate in a file expires.

    This uses a private function of `ssl`, because importing `cryptography` would add 8 MiB to each proxy and webhook.
    """
    return str(ssl._ssl._test_decode_cert(file)["notAfter"])  # type: ignore[attr-defined]
