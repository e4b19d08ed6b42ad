"""Decides what the two certificate Secrets should hold next, given what they hold now. The keeper stores the result.

The CA's Secret has `ca.key`, which signs, and for a year before a planned change of CA also `next.key`. The serving
Secret has `tls.crt` and `tls.key`. Both list every CA to trust in `ca.crt`, so the list outlives the loss of either.

Operators read that list once, at start-up. So a new serving certificate is signed by the same CA as the old one,
if that CA's key is still stored. If the key is lost, the old certificate stays in use until shortly before it expires.
"""

from collections.abc import Collection, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes

from nsgate.certs.chain import leads_to
from nsgate.certs.issue import BACKDATED, Pair, new_ca, new_leaf, pem
from nsgate.certs.secrets import Data

# How long an old CA stays trusted after a new CA has signed its first certificate, so that every Pod can reload.
OVERLAP = timedelta(minutes=10)
# A CA gets a successor this long before it expires.
SUCCESSION = timedelta(days=730)
# How long the successor is published before it signs.
NOTICE = timedelta(days=365)
# A forced change of CA happens this long before an expiry. The alert and `nsgate status` warn only at 14 days.
LAST_MOMENT = timedelta(days=15)


class Secrets(NamedTuple):
    """The data of the CA's Secret and of the serving Secret. The data of a missing Secret is empty."""

    ca: Data
    serving: Data


def certificates(text: bytes) -> list[x509.Certificate]:
    """The certificates in a PEM file. Malformed text counts as an empty list."""
    try:
        return x509.load_pem_x509_certificates(text)
    except (ValueError, x509.InvalidVersion):
        return []


def renew(
    stored: Secrets,
    hosts: Sequence[str],
    now: datetime,
    *,
    published: Sequence[x509.Certificate] = (),
    trusted: Collection[x509.Certificate] = (),
) -> Secrets:
    """The next content of both Secrets, which equals `stored` if nothing needs renewing.

    The caller must store the CA's Secret first. `published` are the CAs in the caBundle of any webhook registration,
    and `trusted` are the CAs that every registration has had for a while. While another CA is in use, a new CA signs
    nothing until it is trusted.
    """
    # The serving certificate is kept only if a known CA has signed it.
    chain = _usable_chain(stored.serving, now)
    published_issuers = [ca for ca in published if leads_to(chain, ca)]
    cas = _unexpired(listed_cas(stored) + published_issuers, now)
    if not any(leads_to(chain, ca) for ca in cas):
        chain = []

    # Choose the CA that signs, and put nsgate's own CAs first in the list to trust.
    signer = _stored_signer(stored, cas, chain)
    successor = _ca_pair(cas, stored.ca.get("next.key", b""))
    if signer is None:
        cas += _unexpired(published, now)  # Pods may still serve a certificate that one of these CAs signed
    signer, successor = _plan_succession(signer, successor, now)
    own_cas = [pair.certificate for pair in (signer, successor) if pair]
    cas = list(dict.fromkeys([*own_cas, *cas]))

    # Issue a serving certificate if needed. Some time after that, stop trusting the other CAs.
    served = {key: stored.serving[key] if chain else b"" for key in ("tls.crt", "tls.key")}
    is_only_ca = cas == [signer.certificate]
    may_sign = is_only_ca or signer.certificate in trusted
    if may_sign and _needs_new_leaf(chain, signer, hosts, now):
        leaf = new_leaf(signer, hosts, now)
        served = {"tls.crt": leaf.certificate_pem, "tls.key": leaf.key_pem}
    elif leads_to(chain, signer.certificate) and _age(chain[0], now) > OVERLAP:
        cas = own_cas

    keys = {"ca.key": signer.key_pem}
    if successor:
        keys["next.key"] = successor.key_pem
    return Secrets(ca={"ca.crt": pem(cas), **keys}, serving={"ca.crt": pem(cas), **served})


def listed_cas(stored: Secrets) -> list[x509.Certificate]:
    """The CAs in either Secret."""
    return certificates(stored.ca.get("ca.crt", b"")) + certificates(stored.serving.get("ca.crt", b""))


def _stored_signer(stored: Secrets, cas: Sequence[x509.Certificate], chain: Sequence[x509.Certificate]) -> Pair | None:
    """The CA whose private key is stored as `ca.key`, if there is one.

    Earlier releases of nsgate kept that key in the serving Secret, so after a rollback both Secrets hold a key. The CA
    that signed the serving certificate then wins, since operators trust that CA.
    """
    current = _ca_pair(cas, stored.ca.get("ca.key", b""))
    earlier = _ca_pair(cas, stored.serving.get("ca.key", b""))
    if earlier and leads_to(chain, earlier.certificate):
        return earlier
    return current or earlier


def _plan_succession(signer: Pair | None, successor: Pair | None, now: datetime) -> tuple[Pair, Pair | None]:
    """The CA that signs from now on, and the CA that waits to take over from it, if any."""
    if signer is None:
        return successor or new_ca(now), None
    time_left = signer.certificate.not_valid_after_utc - now
    if time_left > SUCCESSION:
        return signer, None
    successor = successor or new_ca(now)
    if _age(successor.certificate, now) >= NOTICE or time_left < LAST_MOMENT:
        return successor, None
    return signer, successor


def _needs_new_leaf(chain: Sequence[x509.Certificate], signer: Pair, hosts: Sequence[str], now: datetime) -> bool:
    """Whether `signer` should issue a serving certificate in place of `chain`."""
    if not chain or not set(hosts) <= _hosts(chain[0]):
        return True
    start, end = chain[0].not_valid_before_utc, chain[0].not_valid_after_utc
    time_left = end - now
    if leads_to(chain, signer.certificate):
        return time_left < (end - start) / 3  # renew in the last third of the certificate's life
    return time_left < LAST_MOMENT  # a certificate from another CA would break running operators


def _usable_chain(serving: Data, now: datetime) -> list[x509.Certificate]:
    """The serving certificate and its intermediates. Empty unless the certificate is valid now and has its key."""
    chain = certificates(serving.get("tls.crt", b""))
    key = _private_key(serving.get("tls.key", b""))
    if not chain or key is None or chain[0].public_key() != key.public_key():
        return []
    is_valid = chain[0].not_valid_before_utc <= now < chain[0].not_valid_after_utc
    return chain if is_valid else []


def _ca_pair(cas: Sequence[x509.Certificate], key_text: bytes) -> Pair | None:
    """The CA that belongs to a stored private key, if that CA is among `cas`."""
    key = _private_key(key_text)
    if not isinstance(key, ec.EllipticCurvePrivateKey):
        return None
    return next((Pair(ca, key) for ca in cas if ca.public_key() == key.public_key()), None)


def _private_key(text: bytes) -> PrivateKeyTypes | None:
    try:
        return serialization.load_pem_private_key(text, None)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        return None


def _unexpired(cas: Sequence[x509.Certificate], now: datetime) -> list[x509.Certificate]:
    """Drops the expired CAs. A CA that is not valid yet is kept, as the keeper's clock may run behind."""
    return [ca for ca in cas if now < ca.not_valid_after_utc]


def _age(certificate: x509.Certificate, now: datetime) -> timedelta:
    """The time since nsgate made the certificate."""
    return now - (certificate.not_valid_before_utc + BACKDATED)


def _hosts(certificate: x509.Certificate) -> set[str]:
    """The DNS names for which the certificate is valid."""
    try:
        names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName)
    except x509.ExtensionNotFound:
        return set()
    return set(names.value.get_values_for_type(x509.DNSName))
