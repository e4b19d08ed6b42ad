"""The proxy's own refusals, as a Status that every Kubernetes client knows how to show."""

from http.client import responses

from aiohttp import web

from nsgate.core.base.yamlio import Json
from nsgate.core.kube.errors import ApiError, refusal

# Here client-go shows an error in plain text, but a Status only as "unknown".
_READ_RAW = frozenset({"/api", "/apis", "/version", "/openapi/v2"})
_REASONS = {410: "Expired", 422: "Invalid", 500: "InternalError", 504: "Timeout"}
# One of these is in each 403 that a right would have avoided. JSON and protobuf both carry a message as it is.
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
    """A watch or a list cannot go on truthfully. Its client gets a 410, and starts over with a new list."""

    def __init__(self, why: str) -> None:
        super().__init__(why, 410, _status(410, f"{why}; list again"))


def _status(code: int, message: str) -> Json:
    reason = _REASONS.get(code) or responses.get(code, "").replace(" ", "")
    head = {"kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Failure"}
    return {**head, "code": code, "reason": reason, "message": f"nsgate proxy: {message}"}


def own_error(code: int, message: str, **fields: Json) -> ApiError:
    return refusal(code, {**_status(code, message), **fields})


def status_of(error: ApiError) -> Json:
    return _status(error.status or 503, str(error)) | error.body


def error_reply(error: ApiError) -> web.Response:
    status = status_of(error)
    return web.json_response(status, status=status["code"])


def failure(code: int, message: str, *, retry: bool = False) -> web.Response:
    """With `retry`, the client repeats the request by itself."""
    return web.json_response(_status(code, message), status=code, headers={"Retry-After": "1"} if retry else None)


def try_another_proxy() -> web.Response:
    """The answer to a watch or a write while this proxy stops. After a 429 a client sends the same request again."""
    response = failure(429, "this proxy is stopping", retry=True)
    response.force_close()
    return response


def turn_away(path: str, message: str) -> web.Response:
    """A 403 for the caller as such, which it meets on its first request."""
    if path in _READ_RAW:
        return web.Response(status=403, text=_status(403, message)["message"])
    return failure(403, message)


def is_for_lack_of_rights(response: web.StreamResponse) -> bool:
    """Admission also answers a write with 403, as for a namespace that is being deleted, a quota or Pod Security."""
    if response.status != 403:
        return False
    if isinstance(response, web.Response) and isinstance(response.body, bytes):
        return any(phrase in response.body for phrase in _ABOUT_RIGHTS)
    return True  # a read, whose reply has been passed on unseen


def being_replaced(namespace: str) -> ApiError:
    return own_error(503, f"`nsgate release` is replacing this Pod, so that it does not see {namespace} vanish")
