"""When each CA was added to the ConfigMap `nsgate-ca`, from which an operator (a viewer) learns to trust the proxy.

The record is a JSON object in an annotation on that ConfigMap. Its keys are the CAs' fingerprints. A value is the time
at which nsgate added that CA, or null for a CA that was there when the record began. The record does not depend on who
issues the certificates.
"""

import json
from datetime import datetime
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import hashes

from nsgate.certs.renew import certificates
from nsgate.core.base.yamlio import Json
from nsgate.core.model import install


class Publication(NamedTuple):
    """The time from which the viewers could read a CA."""

    at: datetime
    recorded: bool  # if False, the annotation has no time for this CA, and `at` is the start of the CA's validity


def published_cas(ca_map: Json) -> list[x509.Certificate]:
    """The CAs in a viewer's ConfigMap."""
    text = (ca_map.get("data") or {}).get(install.CA_KEY, "")
    return certificates(text.encode())


def annotation_for(bundle: str, ca_map: Json | None, now: datetime) -> str:
    """The annotation to store when `bundle` replaces the content of `ca_map`, or fills a new ConfigMap."""
    fingerprints = [_fingerprint(ca) for ca in certificates(bundle.encode())]
    if ca_map is None:
        return json.dumps(dict.fromkeys(fingerprints), sort_keys=True)
    # A CA that is in the ConfigMap but not in the record was there when the record began.
    known: dict[str, datetime | None] = {_fingerprint(ca): None for ca in published_cas(ca_map)}
    known.update(_record(ca_map))
    added = now.replace(microsecond=0)
    times = {fingerprint: known.get(fingerprint, added) for fingerprint in fingerprints}
    return json.dumps(times, sort_keys=True, default=datetime.isoformat)


def publications(ca_map: Json) -> list[Publication]:
    """The time of publication of each CA that the ConfigMap holds now."""
    record = _record(ca_map)
    found = []
    for ca in published_cas(ca_map):
        added = record.get(_fingerprint(ca))
        found.append(Publication(added or ca.not_valid_before_utc, recorded=added is not None))
    return found


def _record(ca_map: Json) -> dict[str, datetime | None]:
    """The times in the annotation, by fingerprint. A missing or damaged annotation counts as an empty record."""
    annotations = ca_map["metadata"].get("annotations") or {}
    try:
        times = json.loads(annotations[install.CA_ADDED_ANNOTATION])
        return {fingerprint: _time(text) for fingerprint, text in times.items()}
    except (KeyError, ValueError, TypeError, AttributeError):
        return {}


def _time(text: str | None) -> datetime | None:
    return None if text is None else datetime.strptime(text, "%Y-%m-%dT%H:%M:%S%z")


def _fingerprint(ca: x509.Certificate) -> str:
    return ca.fingerprint(hashes.SHA256()).hex()
