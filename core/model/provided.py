"""The objects that Kubernetes, OpenShift or nsgate put into a namespace unasked.

Nobody can delete them for good, so a namespace that is leaving a scope (draining) never waits for them, even where
`drain.objects` names their kind.
"""

import re

from nsgate.core.base.yamlio import Json
from nsgate.core.model import install
from nsgate.core.model.routes import ROLE_BINDINGS

_EVENTS = ("events", "events.events.k8s.io")
_IN_EVERY_NAMESPACE = {
    "configmaps": ("kube-root-ca.crt", "openshift-service-ca.crt", install.CA_MAP),
    "serviceaccounts": ("default", "builder", "deployer"),
    ROLE_BINDINGS: ("system:deployers", "system:image-builders", "system:image-pullers"),
}
_API_SERVER_KINDS = ("services", "endpoints", "endpointslices.discovery.k8s.io")  # of default/kubernetes
_ACCOUNT_SECRET = re.compile(r"(default|builder|deployer)-(dockercfg|token)-[a-z0-9]{5}")
_PULL_SECRET = re.compile(r".+-dockercfg-[a-z0-9]{5}")


def is_provided(resource: str, meta: Json) -> bool:
    """Whether the platform made the object of this resource that has this metadata."""
    name = meta["name"]
    if resource in _EVENTS or name in _IN_EVERY_NAMESPACE.get(resource, ()):
        return True
    if resource in _API_SERVER_KINDS:
        return (meta.get("namespace"), name) == ("default", "kubernetes")
    if resource == ROLE_BINDINGS:
        return name.startswith(install.GRANT_PREFIX) and install.GRANT_LABEL in (meta.get("labels") or {})
    if resource == "secrets":
        return bool(_ACCOUNT_SECRET.fullmatch(name)) or _is_pull_secret(meta)
    return False


def _is_pull_secret(meta: Json) -> bool:
    """Whether a Secret is an image pull secret, which OpenShift creates for each ServiceAccount."""
    annotated = any(key.startswith("openshift.io/") for key in meta.get("annotations") or ())
    return annotated and bool(_PULL_SECRET.fullmatch(meta["name"]))
