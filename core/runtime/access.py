"""Asks the API server whether somebody has a right. Every access review that nsgate makes goes through here."""

from nsgate.core.base.yamlio import Json
from nsgate.core.kube import resources
from nsgate.core.kube.client.api import Api
from nsgate.core.kube.kinds import built_in
from nsgate.core.model import install

SELF_ACCESS_REVIEWS = built_in("authorization.k8s.io/v1", "SelfSubjectAccessReview")
_ACCESS_REVIEWS = built_in("authorization.k8s.io/v1", "SubjectAccessReview")


def resource_attributes(verb: str, resource: str, namespace: str = "") -> Json:
    """Describes a request to ask about. `resource` is "plural.group" or "plural.group/subresource".

    An empty namespace stands for all namespaces.
    """
    name, _, subresource = resource.partition("/")
    plural, group = resources.split(name)
    return {"verb": verb, "group": group, "resource": plural, "subresource": subresource, "namespace": namespace}


async def is_allowed(api: Api, attributes: Json, account: str | None = None, seconds: float | None = None) -> bool:
    """Whether a ServiceAccount, written namespace/name, may make the request that `attributes` describes.

    With no `account`, the question is about whoever `api` is logged in as.
    """
    kind = SELF_ACCESS_REVIEWS
    spec: Json = {"resourceAttributes": attributes}
    if account:
        kind = _ACCESS_REVIEWS
        namespace = account.partition("/")[0]
        spec["user"] = install.account_username(account)
        spec["groups"] = ["system:authenticated", "system:serviceaccounts", f"system:serviceaccounts:{namespace}"]
    review = await api.call("POST", kind.path(), body={"spec": spec}, seconds=seconds)
    return bool(review["status"]["allowed"])
