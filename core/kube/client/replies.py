"""Turning the API server's replies into objects and errors, whichever version of HTTP carried them."""

from typing import Any, TypeVar

import aiohttp
import msgspec

from nsgate.core.base.jsonio import decode
from nsgate.core.base.yamlio import Json
from nsgate.core.kube.errors import ApiError, NoAnswer, refusal

T = TypeVar("T")
_OBJECT = msgspec.json.Decoder(dict[str, Any])


def decode_reply(data: bytes, decoder: "msgspec.json.Decoder[T]") -> T:
    """Decodes the body of a reply. A body that does not fit the decoder counts as no answer."""
    try:
        return decode(data, decoder.decode)
    except (msgspec.DecodeError, UnicodeError):
        raise NoAnswer("the API server's reply is not a JSON object") from None


def decode_object(data: bytes) -> Json:
    return decode_reply(data, _OBJECT)


def decode_refusal(status: int, data: bytes) -> ApiError:
    """Returns the error for an unsuccessful reply. Its body is usually a Status, but may be plain text."""
    try:
        body = decode_object(data)
    except NoAnswer:
        body = {"message": data[:200].decode(errors="replace").strip()}
    return refusal(status, body)


def no_answer(host: str, failure: Exception) -> NoAnswer:
    """Returns the error for a failed connection. The message names a cause, and holds no token and no password."""
    if isinstance(failure, aiohttp.ClientHttpProxyError | aiohttp.InvalidURL):  # Their URL may hold a password.
        status = getattr(failure, "status", "bad URL")
        cause = f"the HTTP proxy cannot be used ({status})"
    elif str(failure):
        # The repr of a response error holds the request's headers, and so the token. Only its str is safe.
        cause = str(failure)
    elif isinstance(failure, TimeoutError):
        cause = "timed out"
    else:
        cause = "connection lost"
    return NoAnswer(f"no answer from {host}: {cause}")
