"""The ways in which a request to the API server fails."""

from http.client import responses

from nsgate.core.base.errors import Problem
from nsgate.core.base.yamlio import Json


class ApiError(Problem):
    """`body` is the server's Status, if it sent one."""

    def __init__(self, message: str, status: int = 0, body: Json | None = None) -> None:
        super().__init__(f"{status}: {message}" if status else message)
        self.status, self.body = status, body or {}

    @property
    def details(self) -> Json:
        return self.body.get("details") or {}

    def about(self, resource: str) -> "ApiError":
        """The error as it may be shown. A refusal may quote the object, so a Secret's loses its message."""
        if resource != "secrets" or not self.status:
            return self
        return type(self)("refused; make the same change with kubectl to see why", self.status, self.body)


class NoAnswer(ApiError): ...


class Unauthorized(ApiError): ...


class Forbidden(ApiError): ...


class NotFound(ApiError): ...


class ObjectMissing(NotFound):
    """The server looked for a named object and found none. A kind that is not served is a bare NotFound."""


class Conflict(ApiError): ...


class Expired(ApiError): ...


class Invalid(ApiError): ...


class Throttled(ApiError): ...


class Unavailable(ApiError): ...


_BY_STATUS = {401: Unauthorized, 403: Forbidden, 404: NotFound, 409: Conflict, 410: Expired, 422: Invalid}
_BY_STATUS |= {429: Throttled, 503: Unavailable}


def refusal(status: int, body: Json) -> ApiError:
    kind = _BY_STATUS.get(status, ApiError)
    if kind is NotFound and (body.get("details") or {}).get("name"):
        kind = ObjectMissing
    message = body.get("message") or body.get("reason") or responses.get(status) or "the server gave no reason"
    return kind(str(message)[:1000], status, body)
