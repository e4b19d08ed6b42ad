"""What the certificate Secret should hold next, given what it holds now.

`ca.crt` lists every CA to trust and `ca.key` belongs to the newest. `tls.crt` and `tls.key` are served.
"""

import base64
from collections.abc import Collection, Mapping, Sequence
from datetime import datetime, timedelta

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from nsgate.certs.issue import BACKDATED, Pair, new_ca, new_leaf, pem
from nsgate.core.base.yamlio import Json

Data = Mapping[str, bytes]

# How long an old CA stays trusted after the first certificate from a new one: time for replicas to reload.
OVERLAP = timedelta(minutes=10)


def secret_data(secret: Json) -> dict[str, bytes]:
    return {key: base64.b64decode(value or "") for key, value in (secret.get("data") or {}).items()}


def certificates(text: bytes) -> list[x509.Certificate]:
    try:
        return x509.load_pem_x509_certificates(text)
    except (ValueError, x509.InvalidVersion):
        return []


def renew(
    data: Data,
    hosts: Sequence[str],
    now: datetime,
    *,
    published: Sequence[x509.Certificate] = (),
    trusted: Collection[x509.Certificate] = (),
) -> dict[str, bytes]:
    """One step, which changes nothing when nothing is due.

    `published` are the CAs found in any registration, and `trusted` those that all have had for a while.
    While another CA is in use, a new one signs nothing until it is trusted.
    """
    cas = _current(certificates(data.get("ca.crt", b"")), now)
    signer = _pair(cas, data.get("ca.key", b""))
    leaf = _pair(_current(certificates(data.get("tls.crt", b""))[:1], now), data.get("tls.key", b""))
    if signer is None:
        cas += _current(published, now)  # replicas still serve what one of these signed
    # A CA is replaced early in a leaf's life, which leaves clients months to learn of the new one.
    young_leaf = leaf is not None and _life_left(leaf, now) > 1 / 2
    if signer is None or _life_left(signer, now) < (1 / 5 if young_leaf else 1 / 10):
        signer = new_ca(now)
    cas = list(dict.fromkeys([signer.certificate, *cas]))
    if leaf and not any(_signed(leaf, ca) for ca in cas):
        leaf = None
    due = leaf is None or _life_left(leaf, now) < 1 / 3 or not set(hosts) <= _hosts(leaf)
    if due and (len(cas) == 1 or signer.certificate in trusted):
        leaf = new_leaf(signer, hosts, now)
    if leaf and _signed(leaf, cas[0]) and now > leaf.certificate.not_valid_before_utc + BACKDATED + OVERLAP:
        del cas[1:]
    return {
        "ca.crt": pem(cas),
        "ca.key": signer.key_pem,
        "tls.crt": leaf.certificate_pem if leaf else b"",
        "tls.key": leaf.key_pem if leaf else b"",
    }


def _current(found: Sequence[x509.Certificate], now: datetime) -> list[x509.Certificate]:
    return [each for each in found if each.not_valid_before_utc <= now < each.not_valid_after_utc]


def _pair(candidates: Sequence[x509.Certificate], key_text: bytes) -> Pair | None:
    try:
        key = serialization.load_pem_private_key(key_text, None)
        if isinstance(key, ec.EllipticCurvePrivateKey):
            return next((Pair(each, key) for each in candidates if each.public_key() == key.public_key()), None)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        pass
    return None


def _life_left(pair: Pair, now: datetime) -> float:
    end = pair.certificate.not_valid_after_utc
    return (end - now) / (end - pair.certificate.not_valid_before_utc)


def _signed(leaf: Pair, ca: x509.Certificate) -> bool:
    try:
        leaf.certificate.verify_directly_issued_by(ca)
    except (ValueError, TypeError, InvalidSignature):
        return False
    return True


def _hosts(leaf: Pair) -> set[str]:
    try:
        names = leaf.certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName)
    except x509.ExtensionNotFound:
        return set()
    return set(names.value.get_values_for_type(x509.DNSName))
