"""The key by which the decorator names an object in its queue, its caches and its messages."""

from typing import NamedTuple


class ObjectKey(NamedTuple):
    """Names a parent, an attachment or a related object.

    The `resource` of a parent or an attachment is pinned to the manifest's version, as in "deployments.apps@apps/v1".
    A Namespace has its own name as its `namespace`. Any other cluster-scoped object has the `namespace` "".
    """

    resource: str
    namespace: str
    name: str

    def __str__(self) -> str:
        path = "/".join(part for part in (self.namespace, self.name) if part)
        return f"{without_version(self.resource)} {path}"


def without_version(resource: str) -> str:
    """A resource's name as users write it, without the version that it may be pinned to."""
    name, _, _ = resource.partition("@")
    return name
