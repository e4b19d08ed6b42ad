"""Compresses the large keys of the ConfigMap nsgate-status into one, so that thousands of namespaces fit into 1 MiB.

The keys that list namespaces mostly name the same ones, so they compress far better together than apart. Only `status`
uses this module: its readers never see whether a key was packed.
"""

import base64
import json
import logging
from collections.abc import Mapping

import msgspec
import zstandard

from nsgate.core.model.compressed import unpacked

log = logging.getLogger("nsgate")

PACKED = "packed"  # the key that holds the others: one JSON object, in zstd and base64
_PACK_ABOVE_BYTES = 512 << 10


def pack(data: dict[str, str], prefixes: tuple[str, ...]) -> dict[str, str]:
    """The data to store. The keys with one of the `prefixes` are packed if they are large, and else stay readable."""
    packable = {key: value for key, value in data.items() if key.startswith(prefixes)}
    if sum(map(len, packable.values())) <= _PACK_ABOVE_BYTES:
        return data
    # The window of 16 MiB lets zstd find the same name again in another key.
    settings = zstandard.ZstdCompressionParameters.from_level(9, window_log=24)
    compressor = zstandard.ZstdCompressor(compression_params=settings)
    compressed = compressor.compress(json.dumps(packable, sort_keys=True).encode())
    plain = {key: value for key, value in data.items() if key not in packable}
    return {**plain, PACKED: base64.b64encode(compressed).decode()}


def unpack(stored: Mapping[str, str]) -> dict[str, str]:
    """The stored data with every key in plain form. A plain key wins over a packed key of the same name."""
    plain = {key: value for key, value in stored.items() if key != PACKED}
    if not stored.get(PACKED):
        return plain
    try:
        packed = msgspec.json.decode(unpacked(stored[PACKED]), type=dict[str, str])
    except (ValueError, zstandard.ZstdError, msgspec.DecodeError) as error:
        log.warning("nsgate-status: ignoring %s, which is corrupt: %s", PACKED, error)
        return plain
    return {**packed, **plain}
