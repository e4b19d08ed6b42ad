"""The proxy's own refusals, as a Status that every Kubernetes client knows how to show.

Code that answers a request returns one of the responses here. Code further down raises one of the errors. The router
turns such an error into a response, and an open watch turns it into an ERROR event.
"""

from http.client import responses

from aiohttp import web

from nsgate.core.base.yamlio import Json
from nsgate.core.kube.errors import ApiError, refusal

# On these paths client-go shows an error that is plain text, but shows a Status only as "unknown".
_READ_RAW = frozenset({"/api", "/apis", "/version", "/openapi/v2"})
# The codes for which a Status's reason is not HTTP's reason phrase.
_REASONS = {410: "Expired", 422: "Invalid", 500: "InternalError", 504: "Timeout"}
# Each 403 that a right would have avoided holds one of these phrases. JSON and protobuf both carry a message as it is.
_ABOUT_RIGHTS = (
    b"forbidden: User ",  # from the authorizer
    b"RBAC permissions not currently held",  # for a role or a binding that would give more than its writer has
    b"to use the aggregationRule",
    b"user not permitted to",  # approve or sign a certificate request
    b"forbidden: cannot set ",  # an owner reference, where the cluster checks those
    b"ValidatingAdmissionPolicy 'nsgate-",
    b"nsgate proxy: ",
)


class ListAgain(ApiError):
    """A watch or a list cannot go on without leaving the client's cache wrong. The client gets a 410, and relists."""

    def __init__(self, why: str) -> None:
        super().__init__(why, 410, _status(410, f"{why}; list again"))


def _status(code: int, message: str) -> Json:
    reason = _REASONS.get(code) or responses.get(code, "").replace(" ", "")
    head = {"kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Failure"}
    return {**head, "code": code, "reason": reason, "message": f"nsgate proxy: {message}"}


def own_error(code: int, message: str, **fields: Json) -> ApiError:
    """Returns an error to raise, with the proxy's own message. `fields` are added to the error's Status."""
    return refusal(code, {**_status(code, message), **fields})


def status_of(error: ApiError) -> Json:
    """Returns the Status to send for an error. The error's own body has precedence, and the default code is 503."""
    return _status(error.status or 503, str(error)) | error.body


def error_reply(error: ApiError) -> web.Response:
    status = status_of(error)
    return web.json_response(status, status=status["code"])


def failure(code: int, message: str, *, retry: bool = False) -> web.Response:
    """Returns a response that holds a Status. With `retry`, Retry-After makes the client repeat the request."""
    headers = {"Retry-After": "1"} if retry else None
    return web.json_response(_status(code, message), status=code, headers=headers)


def try_another_proxy() -> web.Response:
    """Returns the answer to a merged watch or a write while this proxy stops.

    After a 429 a client sends the same request again. This connection is closed, so the client must make a new one.
    """
    response = failure(429, "this proxy is stopping", retry=True)
    response.force_close()
    return response


def turn_away(path: str, message: str) -> web.Response:
    """Returns a 403 for a caller that may not use the proxy, in a form that client-go shows during discovery too."""
    if path in _READ_RAW:
        return web.Response(status=403, text=_status(403, message)["message"])
    return failure(403, message)


def is_for_lack_of_rights(response: web.StreamResponse) -> bool:
    """Whether a response is a 403 that more rights would have avoided.

    Admission also answers a write with 403, as for a namespace that is being deleted, a quota or Pod Security.
    """
    if response.status != 403:
        return False
    if isinstance(response, web.Response) and isinstance(response.body, bytes):
        return any(phrase in response.body for phrase in _ABOUT_RIGHTS)
    return True  # Only a read's reply is streamed with its body unseen, and admission never refuses a read.


def being_replaced(namespace: str) -> ApiError:
    """Returns the error for a Pod that `nsgate release` is replacing, and that must not see the namespace vanish."""
    return own_error(503, f"`nsgate release` is replacing this Pod, so that it does not see {namespace} vanish")
