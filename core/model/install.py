"""The names of the objects, labels and ports by which the parts of an install find each other.

Objects in users' clusters carry these names, so none of them may ever change.
"""

import hashlib
from functools import cache
from importlib.metadata import version

DEFAULT_IMAGE = f"nsgate:{version('nsgate')}"  # the one name that changes, with each release
DEFAULT_NAMESPACE = "nsgate-system"
LABELS = {"app.kubernetes.io/name": "nsgate"}  # on the objects of an install
TLS_PORT = 8443
HEALTH_PORT = 8080

# ConfigMaps and their keys
CONFIG_MAP = "nsgate"
CONFIG_KEY = "config.yaml"
LIST_KEY = "namespaces"  # in a live list's ConfigMap
STATUS_MAP = "nsgate-status"
PUBLISHED_MAP = "nsgate-scopes"
FENCE_MAP = "nsgate-fence"
SHARD_MAP_PREFIX = "nsgate-shards."
_MAX_SHARD_NAME = 200  # a longer name is cut to `_CUT_SHARD_NAME` characters, and gets a hash
_CUT_SHARD_NAME = 180
SHARD_LABEL = "nsgate.dev/shard"  # on a replica's own Lease, with its Pod's uid

# Certificates
TLS_SECRET = "nsgate-tls"
CA_SECRET = "nsgate-ca-key"
CERTIFICATE_SECRETS = (CA_SECRET, TLS_SECRET)
CA_MAP = "nsgate-ca"  # in each viewer's namespace
CA_KEY = "ca.crt"
POD_CA_KEY = "with-cluster-ca.crt"  # in CA_MAP: the CAs under CA_KEY, followed by those of the API server
CA_ADDED_ANNOTATION = "nsgate.dev/ca-added"  # on CA_MAP: when each CA was added to it

# Webhook registrations. A config with many scopes needs several, which the API server calls in this order.
REGISTRATION = "nsgate"
REGISTRATION_PARTS = (REGISTRATION, *(f"{REGISTRATION}-{number:02}" for number in range(2, 31)))

# What nsgate puts into member namespaces
TAG_PREFIX = "scope.nsgate.dev/"
CLEANUP_PREFIX = "cleanup.nsgate.dev/"  # of a named controller's finalizer
GRANT_PREFIX = "nsgate:"  # of a RoleBinding's name
GRANT_LABEL = "nsgate.dev/grant"  # its value is the scope
GRANTED_IN_LABEL = "nsgate.dev/granted-in"  # its value is the namespace, which tells a grant from a copy of it
GRANT_FINALIZER = "nsgate.dev/grant"


def process_name(process: str) -> str:
    """The name of the ServiceAccount, Deployment, Service and Lease of a process, such as "keeper"."""
    return f"nsgate-{process}"


def account_username(account: str) -> str:
    """The username of a ServiceAccount that is written namespace/name."""
    return f"system:serviceaccount:{account.replace('/', ':')}"


def account(process: str, system_ns: str) -> str:
    """The ServiceAccount of a process, written namespace/name."""
    return f"{system_ns}/{process_name(process)}"


@cache
def username(process: str, system_ns: str) -> str:
    """The username under which the API server knows a process."""
    return account_username(account(process, system_ns))


def host(process: str, system_ns: str) -> str:
    """The DNS name of a process's Service."""
    return f"{process_name(process)}.{system_ns}.svc"


def served_hosts(system_ns: str) -> list[str]:
    """The names in the serving certificate."""
    return [host(process, system_ns) for process in ("webhook", "proxy")]


def controller_lease(scope: str | None) -> str:
    """The Lease of a controller that serves one scope, or with None, all scopes."""
    name = process_name("controller")
    return f"{name}-{scope}" if scope else name


def remote_lease(lease: str) -> str:
    """The Lease that a controller takes in another cluster. It must differ from that of a controller running there."""
    return f"{lease}.remote"


def shard_map(name: str) -> str:
    """The ConfigMap that records the shards of one group of replicas. `name` is the group's Lease, or its viewer."""
    if len(name) <= _MAX_SHARD_NAME:
        return SHARD_MAP_PREFIX + name
    digest = hashlib.sha256(name.encode()).hexdigest()[:16]
    return f"{SHARD_MAP_PREFIX}{name[:_CUT_SHARD_NAME].rstrip('.')}-{digest}"


def viewer_shards(scope: str, account: str) -> str:
    """The ConfigMap that records the shards of a viewer's Pods."""
    return shard_map(f"{scope}.{account.replace('/', '.')}")


def decorator_role(scope: str) -> str:
    """The ClusterRole that the decorator is granted in a scope's members."""
    return f"nsgate-decorate-{scope}"


def reader_role(scope: str) -> str:
    """The ClusterRole that reads a scope's `watch: namespaced` resources."""
    return f"nsgate-read-{scope}"
