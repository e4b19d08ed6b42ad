"""Decodes the data of the Secrets that hold nsgate's certificates and keys."""

import base64
from collections.abc import Mapping

from nsgate.core.base.yamlio import Json

Data = Mapping[str, bytes]  # a Secret's data, decoded


def secret_data(secret: Json) -> dict[str, bytes]:
    """The values of a Secret, decoded from base64."""
    return {key: base64.b64decode(value or "") for key, value in (secret.get("data") or {}).items()}
