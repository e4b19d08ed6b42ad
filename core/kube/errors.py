"""The ways in which a request to the API server fails. Callers tell them apart by class."""

from http.client import responses

from nsgate.core.base.errors import Problem
from nsgate.core.base.yamlio import Json

_MAX_MESSAGE_LENGTH = 1000


class ApiError(Problem):
    """A request has failed. `status` is the HTTP status, or 0 with no reply. `body` is the server's Status, if any."""

    def __init__(self, message: str, status: int = 0, body: Json | None = None) -> None:
        super().__init__(f"{status}: {message}" if status else message)
        self.status = status
        self.body = body or {}

    @property
    def details(self) -> Json:
        return self.body.get("details") or {}

    def safe_to_show(self, resource: str) -> "ApiError":
        """Returns an error that is safe to show. For Secrets the server's message is replaced, as it may quote data."""
        if resource != "secrets" or not self.status:
            return self
        return type(self)("refused; make the same change with kubectl to see why", self.status, self.body)


class NoAnswer(ApiError):
    """The connection failed or timed out, or the reply made no sense. A write may still have been carried out."""


class Unauthorized(ApiError):
    """401: the API server does not accept the credentials."""


class Forbidden(ApiError):
    """403: RBAC or admission does not allow the request."""


class NotFound(ApiError):
    """404: there is nothing at the path. Unless the error is an ObjectMissing, the kind itself is not served."""


class ObjectMissing(NotFound):
    """404: the API server serves the kind, has looked for the named object, and has found none."""


class Conflict(ApiError):
    """409: the object exists already, or has changed since it was read."""


class Expired(ApiError):
    """410: a resourceVersion or a continue token is too old."""


class Invalid(ApiError):
    """422: the object does not pass validation."""


class Throttled(ApiError):
    """429: the API server is busy, and asks to be tried later."""


class Unavailable(ApiError):
    """503: the API server, or an extension server behind it, is not ready."""


_ERROR_BY_STATUS: dict[int, type[ApiError]] = {
    401: Unauthorized,
    403: Forbidden,
    404: NotFound,
    409: Conflict,
    410: Expired,
    422: Invalid,
    429: Throttled,
    503: Unavailable,
}


def refusal(status: int, body: Json) -> ApiError:
    """Returns the error for an HTTP status and the Status object that came with it."""
    error_class = _ERROR_BY_STATUS.get(status, ApiError)
    details = body.get("details") or {}
    if error_class is NotFound and details.get("name"):
        error_class = ObjectMissing
    message = body.get("message") or body.get("reason") or responses.get(status) or "the server gave no reason"
    return error_class(str(message)[:_MAX_MESSAGE_LENGTH], status, body)
