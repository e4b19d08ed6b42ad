"""A server's TLS context, which follows the certificate Secret."""

import asyncio
import logging
import ssl
import tempfile

from prometheus_client import Gauge

from nsgate.certs.renew import Data, certificates, secret_data
from nsgate.core import install
from nsgate.core.api import Api
from nsgate.core.kinds import SECRETS
from nsgate.core.mirror import Mirror
from nsgate.core.reflector import Reflector, Target

log = logging.getLogger("nsgate")
EXPIRY = Gauge("nsgate_certificate_expiry_seconds", "When the served certificate expires, in Unix time.")


class ServingCertificate:
    """New connections get the newest usable certificate. One that is missing or broken changes nothing."""

    def __init__(self) -> None:
        self.context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.ready = asyncio.Event()
        self._loaded = b""

    async def follow_secret(self, api: Api, home: str) -> None:
        mirror = Mirror(secret_data)
        title = f"Secret {home}/{install.TLS_SECRET}"
        mirror.settled.connect(lambda: self._load(mirror.get(home, install.TLS_SECRET) or {}, title))
        await Reflector(api, Target(SECRETS, home, install.TLS_SECRET), mirror).run()

    def _load(self, data: Data, source: str) -> None:
        both = data.get("tls.crt", b"") + b"\n" + data.get("tls.key", b"")
        if both == self._loaded:
            return
        standing = "still serving the last one" if self.ready.is_set() else "waiting for one"
        try:
            # OpenSSL takes keys from files only. A failed load spoils a context, so a spare one goes first.
            with tempfile.NamedTemporaryFile() as file:
                file.write(both)
                file.flush()
                for context in (ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), self.context):
                    context.load_cert_chain(file.name, password="")
        except ssl.SSLError:
            log.warning("%s holds no usable certificate; %s", source, standing)
            return
        self._loaded = both
        self.ready.set()
        for leaf in certificates(data["tls.crt"])[:1]:
            EXPIRY.set(leaf.not_valid_after_utc.timestamp())
            log.info("serving the certificate from %s, good until %s", source, leaf.not_valid_after_utc)
