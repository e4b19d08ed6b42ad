"""The kubernetes_asyncio client of the commands, with which they use typed APIs such as `CoreV1Api`.

kubernetes_asyncio builds each request and turns each reply into models. The request itself goes over nsgate's own
connection. So a command logs in once, and a typed call gets what every other request gets: a time limit, a fresh token
after a 401, a retry after a 429, and an ApiError that holds no token.
"""

from typing import Any

from kubernetes_asyncio.client import ApiClient, Configuration
from kubernetes_asyncio.client.rest import RESTResponse

from nsgate.core.base.errors import Problem
from nsgate.core.kube.client.api import JSON, MERGE_PATCH, Api
from nsgate.core.kube.client.replies import decode_object


class TypedClient(ApiClient):
    """An ApiClient that sends its requests through an `Api`. Every PATCH is a JSON merge patch."""

    def __init__(self, api: Api) -> None:
        # With no host, the URL that reaches `request` is just the path.
        configuration = Configuration()
        configuration.host = ""
        super().__init__(configuration)
        self._api = api

    async def request(self, method: str, url: str, *_: Any, **options: Any) -> RESTResponse:
        query = dict(options["query_params"] or ())
        content_type = MERGE_PATCH if method == "PATCH" else JSON
        async with self._api.open(method, url, query=query, body=options["body"], content_type=content_type) as reply:
            data = await reply.read()
        decode_object(data)  # raises for a gateway's HTML page, which kubernetes_asyncio would take for an empty object
        return RESTResponse(reply, data)

    def deserialize(self, response: RESTResponse, response_type: str) -> Any:
        """Builds the model. Raises a Problem if a required field is missing, as in another version's alpha fields."""
        try:
            return super().deserialize(response, response_type)
        except ValueError as error:
            raise Problem(f"kubernetes_asyncio cannot read the API server's {response_type}: {error}") from None
