"""Checks which CA has signed a serving certificate, for renewal and for `nsgate status`."""

from collections.abc import Sequence

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm


def leads_to(chain: Sequence[x509.Certificate], ca: x509.Certificate) -> bool:
    """Whether the signatures of `chain`, which is a serving certificate and then its intermediates, lead to `ca`."""
    for position, certificate in enumerate(chain):
        if position > 0 and not _is_issued_by(chain[position - 1], certificate):
            return False
        if certificate == ca or _is_issued_by(certificate, ca):
            return True
    return False


def _is_issued_by(certificate: x509.Certificate, issuer: x509.Certificate) -> bool:
    try:
        certificate.verify_directly_issued_by(issuer)
    except (ValueError, TypeError, InvalidSignature, UnsupportedAlgorithm):
        return False
    return True
