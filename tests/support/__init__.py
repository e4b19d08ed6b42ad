"""What the tests and benchmarks share. Import these names from `support` itself.

`Cluster` is the sandbox with the means to send requests and to cause faults. `QuickCluster` is the same for less CPU:
it reuses a control plane (`planes`), and forks nsgate's processes from a warm interpreter (`commands`).
"""

from support.client import Client
from support.cluster import Cluster, QuickCluster, serving
from support.commands import clean_env, nsgate, nsgate_executable
from support.objects import (
    ADMISSION,
    RBAC,
    ROOT,
    SYSTEM_NS,
    config,
    deployment_spec,
    encoded,
    labels,
    path,
    pod_spec,
    scope_config,
    total,
    unique,
)
from support.relay import Relay, through
from support.servers import json_patch, json_server, loopback_tls, server_tls
from support.virtual_time import HastyLoop, in_virtual_time
from support.waiting import becomes, eventually, in_parallel, until

__all__ = [
    "ADMISSION",
    "RBAC",
    "ROOT",
    "SYSTEM_NS",
    "Client",
    "Cluster",
    "HastyLoop",
    "QuickCluster",
    "Relay",
    "becomes",
    "clean_env",
    "config",
    "deployment_spec",
    "encoded",
    "eventually",
    "in_parallel",
    "in_virtual_time",
    "json_patch",
    "json_server",
    "labels",
    "loopback_tls",
    "nsgate",
    "nsgate_executable",
    "path",
    "pod_spec",
    "scope_config",
    "server_tls",
    "serving",
    "through",
    "total",
    "unique",
    "until",
]
