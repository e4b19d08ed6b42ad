"""The node's credentials, and the config of each of its daemons."""

import base64
import json
import secrets
from datetime import UTC, datetime

from e2e.images import BUSYBOX
from nsgate.certs.issue import new_ca, new_leaf
from nsgate.core.kube.client.kubeconfig import Context

# These addresses exist only in the node's network namespace.
NODE_ADDRESS = "10.244.0.1"
POD_RANGE = "10.244.0.0/16"
SERVICE_RANGE = "10.96.0.0/16"
API_SERVICE_ADDRESS = "10.96.0.1"
REGISTRY_PORT = 5000
VOLUMES = 100

# For each kubeconfig, its user and that user's group.
USERS = {
    "admin": ("admin", "system:masters"),
    "coredns": ("coredns", "system:masters"),
    "kube-controller-manager": ("system:kube-controller-manager", "daemons"),
    "kube-proxy": ("system:kube-proxy", "daemons"),
    "kube-scheduler": ("system:kube-scheduler", "daemons"),
    "kubelet": ("system:node:node", "system:nodes"),
}

KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
    "clusterDNS": [NODE_ADDRESS],
    "clusterDomain": "cluster.local",
    "resolvConf": "",
    "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
    # The node may change no cgroup, so it enforces no limit.
    "featureGates": {"KubeletInUserNamespace": True},
    "cgroupsPerQOS": False,
    "enforceNodeAllocatable": [],
    "failSwapOn": False,
    "makeIPTablesUtilChains": False,
    # The disk is the machine's, and an image that was removed could not be pulled again.
    "evictionHard": {"nodefs.available": "100Mi"},
    "imageGCHighThresholdPercent": 100,
    "registryPullQPS": 0,
    "nodeStatusUpdateFrequency": "4s",
}

KUBE_PROXY = {
    "apiVersion": "kubeproxy.config.k8s.io/v1alpha1",
    "kind": "KubeProxyConfiguration",
    "clientConnection": {"kubeconfig": "kube-proxy.kubeconfig"},
    "mode": "nftables",
    # Masquerading brings a reply back through the node, also on a kernel that does not filter bridged packets.
    "nftables": {"masqueradeAll": True},
    "conntrack": {"maxPerCore": 0, "tcpEstablishedTimeout": "0s", "tcpCloseWaitTimeout": "0s"},
}

NETWORK = {
    "cniVersion": "1.0.0",
    "name": "pods",
    "type": "bridge",
    "bridge": "bridge0",
    "hairpinMode": True,
    "ipam": {
        "type": "host-local",
        "ranges": [[{"subnet": POD_RANGE, "gateway": NODE_ADDRESS}]],
        "routes": [{"dst": "0.0.0.0/0", "gw": NODE_ADDRESS}],
    },
}

CONTAINERD = """\
version = 2
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "{sandbox_image}"
  disable_cgroup = true
  disable_apparmor = true
  disable_hugetlb_controller = true
  restrict_oom_score_adj = true
  enable_unprivileged_ports = true
  cni = {{ bin_dir = "{folder}/tools/usr/lib/cni", conf_dir = "{folder}/cni" }}
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
  runtime_type = "io.containerd.runc.v2"
  options = {{ NoNewKeyring = true }}
[plugins."io.containerd.grpc.v1.cri".registry.mirrors."*"]
  endpoint = ["http://127.0.0.1:{registry_port}"]
"""

COREFILE = f"""\
.:53 {{
  bind {NODE_ADDRESS}
  errors
  kubernetes cluster.local in-addr.arpa {{
    kubeconfig coredns.kubeconfig node
    pods insecure
  }}
}}
"""


def _credentials():
    now = datetime.now(UTC)
    ca, accounts = new_ca(now), new_ca(now)
    names = ["kubernetes", "kubernetes.default", "kubernetes.default.svc", "kubernetes.default.svc.cluster.local"]
    server = new_leaf(ca, [NODE_ADDRESS, API_SERVICE_ADDRESS, "127.0.0.1", *names], now)
    authority = base64.b64encode(ca.certificate_pem).decode()
    # Loopback, so that a client outside the node's network namespace calls no other host by mistake.
    cluster = {"server": "https://127.0.0.1:6443", "certificate-authority-data": authority}
    files = {
        "ca.crt": ca.certificate_pem.decode(),
        "server.crt": server.certificate_pem.decode(),
        "server.key": server.key_pem.decode(),
        "accounts.crt": accounts.certificate_pem.decode(),
        "accounts.key": accounts.key_pem.decode(),
        "tokens.csv": "",
    }
    for name, (user, group) in USERS.items():
        token = secrets.token_hex(16)
        files["tokens.csv"] += f"{token},{user},{user},{group}\n"
        files[f"{name}.kubeconfig"] = json.dumps(Context("node", cluster, {"token": token}, "default").document())
    return files


def node_files(folder):
    """The text of each file, by its path in the node's folder."""
    return {
        **_credentials(),
        "kubelet.json": json.dumps(KUBELET),
        "kube-proxy.json": json.dumps(KUBE_PROXY),
        "cni/pods.conf": json.dumps(NETWORK),
        "containerd.toml": CONTAINERD.format(folder=folder, sandbox_image=BUSYBOX, registry_port=REGISTRY_PORT),
        "Corefile": COREFILE,
        "hosts": f"127.0.0.1 localhost\n{NODE_ADDRESS} node\n",
        "resolv.conf": f"nameserver {NODE_ADDRESS}\n",
    }


def storage():
    """The default StorageClass and its volumes, each a folder that init.sh makes. A volume serves one claim, once."""
    storage_class = {
        "apiVersion": "storage.k8s.io/v1",
        "kind": "StorageClass",
        "metadata": {"name": "standard", "annotations": {"storageclass.kubernetes.io/is-default-class": "true"}},
        "provisioner": "kubernetes.io/no-provisioner",
    }
    on_node = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": ["node"]}]}
    volumes = [
        {
            "apiVersion": "v1",
            "kind": "PersistentVolume",
            "metadata": {"name": f"volume-{number}"},
            "spec": {
                "storageClassName": "standard",
                "capacity": {"storage": "1Ti"},
                "accessModes": ["ReadWriteOnce", "ReadWriteMany"],
                "local": {"path": f"/var/lib/volumes/{number}"},
                "nodeAffinity": {"required": {"nodeSelectorTerms": [on_node]}},
            },
        }
        for number in range(1, VOLUMES + 1)
    ]
    return {"apiVersion": "v1", "kind": "List", "items": [storage_class, *volumes]}
