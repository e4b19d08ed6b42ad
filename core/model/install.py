"""The names by which the parts of an install find each other. Stored objects carry them: never change one."""

import hashlib
from functools import cache

DEFAULT_NAMESPACE = "nsgate-system"
CONFIG_MAP = "nsgate"
CONFIG_KEY = "config.yaml"
LIST_KEY = "namespaces"
STATUS_MAP = "nsgate-status"
PUBLISHED_MAP = "nsgate-scopes"
CA_MAP = "nsgate-ca"
CA_KEY = "ca.crt"
POD_CA_KEY = "with-cluster-ca.crt"  # in CA_MAP: the CAs under CA_KEY, followed by those of the API server
CA_ADDED_ANNOTATION = "nsgate.dev/ca-added"  # on CA_MAP: when each CA was added to it
FENCE_MAP = "nsgate-fence"
SHARD_MAP_PREFIX = "nsgate-shards."
SHARD_LABEL = "nsgate.dev/shard"  # on a replica's own Lease, with its Pod's uid
TLS_SECRET = "nsgate-tls"
CA_SECRET = "nsgate-ca-key"
CERTIFICATE_SECRETS = (CA_SECRET, TLS_SECRET)
REGISTRATION = "nsgate"
REGISTRATION_PARTS = (REGISTRATION, *(f"{REGISTRATION}-{number:02}" for number in range(2, 31)))  # in calling order
TAG_PREFIX = "scope.nsgate.dev/"
CLEANUP_PREFIX = "cleanup.nsgate.dev/"
GRANT_PREFIX = "nsgate:"
GRANT_LABEL = "nsgate.dev/grant"
GRANTED_IN_LABEL = "nsgate.dev/granted-in"  # the namespace, which tells a grant from a copy of it
GRANT_FINALIZER = "nsgate.dev/grant"
LABELS = {"app.kubernetes.io/name": "nsgate"}
TLS_PORT = 8443
HEALTH_PORT = 8080


def process_name(process: str) -> str:
    """Of its ServiceAccount, Deployment, Service and Lease."""
    return f"nsgate-{process}"


def account_username(account: str) -> str:
    """Of a ServiceAccount, given as namespace/name."""
    return f"system:serviceaccount:{account.replace('/', ':')}"


def account(process: str, system_ns: str) -> str:
    return f"{system_ns}/{process_name(process)}"


@cache
def username(process: str, system_ns: str) -> str:
    return account_username(account(process, system_ns))


def host(process: str, system_ns: str) -> str:
    return f"{process_name(process)}.{system_ns}.svc"


def served_hosts(system_ns: str) -> list[str]:
    """The names in the serving certificate."""
    return [host(process, system_ns) for process in ("webhook", "proxy")]


def controller_lease(scope: str | None) -> str:
    return process_name("controller") + (f"-{scope}" if scope else "")


def remote_lease(lease: str) -> str:
    """Not the Lease of a controller that runs in that cluster."""
    return f"{lease}.remote"


def shard_map(name: str) -> str:
    """The ConfigMap of the replicas that would otherwise compete for the Lease of that name."""
    short = name if len(name) <= 200 else f"{name[:180].rstrip('.')}-{hashlib.sha256(name.encode()).hexdigest()[:16]}"
    return SHARD_MAP_PREFIX + short


def viewer_shards(scope: str, account: str) -> str:
    return shard_map(f"{scope}.{account.replace('/', '.')}")


def decorator_role(scope: str) -> str:
    return f"nsgate-decorate-{scope}"


def reader_role(scope: str) -> str:
    """The role that reads a scope's `watch: namespaced` resources."""
    return f"nsgate-read-{scope}"
