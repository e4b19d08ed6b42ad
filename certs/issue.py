"""Makes P-256 keys and X.509 certificates: a self-signed CA, and serving certificates that the CA signs.

`renew` decides when a new certificate is needed. The sandbox also uses this module, for its API server.
"""

import ipaddress
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

CA_LIFE = timedelta(days=3650)
LEAF_LIFE = timedelta(days=365)
# A certificate is valid from this long before it was made, for clients whose clocks run behind.
BACKDATED = timedelta(minutes=5)


class Pair(NamedTuple):
    """A certificate and its private key."""

    certificate: x509.Certificate
    key: ec.EllipticCurvePrivateKey

    @property
    def certificate_pem(self) -> bytes:
        return pem([self.certificate])

    @property
    def key_pem(self) -> bytes:
        return self.key.private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )


def pem(certificates: Sequence[x509.Certificate]) -> bytes:
    """The certificates as the content of one PEM file."""
    return b"".join(certificate.public_bytes(serialization.Encoding.PEM) for certificate in certificates)


def new_ca(now: datetime) -> Pair:
    """A self-signed CA. Its name includes the time, so that two CAs in one bundle have different subjects."""
    key = ec.generate_private_key(ec.SECP256R1())
    builder = _builder(f"nsgate CA {now:%Y-%m-%dT%H:%M:%S.%f}", key, now, now + CA_LIFE, issuer=None)
    return Pair(builder.sign(key, hashes.SHA256()), key)


def new_leaf(ca: Pair, hosts: Sequence[str], now: datetime) -> Pair:
    """A serving certificate for these DNS names and IP addresses. It expires no later than the CA does."""
    key = ec.generate_private_key(ec.SECP256R1())
    until = min(now + LEAF_LIFE, ca.certificate.not_valid_after_utc)
    builder = (
        _builder("nsgate", key, now, until, issuer=ca)
        .add_extension(x509.SubjectAlternativeName(map(_alternative_name, hosts)), critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
    )
    return Pair(builder.sign(ca.key, hashes.SHA256()), key)


def _alternative_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def _builder(
    name: str, key: ec.EllipticCurvePrivateKey, now: datetime, until: datetime, issuer: Pair | None
) -> x509.CertificateBuilder:
    """The fields that all of nsgate's certificates have. With no `issuer`, the certificate is a self-signed CA."""
    subject = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])
    is_ca = issuer is None
    usage = x509.KeyUsage(
        digital_signature=True,
        key_cert_sign=is_ca,
        crl_sign=is_ca,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )
    signing_key = issuer.key if issuer else key
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .issuer_name(issuer.certificate.subject if issuer else subject)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - BACKDATED)
        .not_valid_after(until)
        .add_extension(x509.BasicConstraints(ca=is_ca, path_length=0 if is_ca else None), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(signing_key.public_key()), critical=False)
    )
