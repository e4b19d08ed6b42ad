"""A real Kubernetes control plane on loopback, with nsgate installed, for `nsgate sandbox`, `nsgate demo` and tests.

Entering a `Sandbox` finds or fetches the Kubernetes binaries (`_binaries`), starts etcd, kube-apiserver and
kube-controller-manager (`_plane`), and applies nsgate's rendered manifests. There is no kubelet, so the sandbox then
reads each of nsgate's Deployments and runs its command as a local process (`_child`), under the Deployment's
ServiceAccount. `Sandbox` and the pytest fixtures in `fixtures` are public: see docs/reference/sandbox.md.
"""

from nsgate.deploy.sandbox._sandbox import Sandbox

__all__ = ["Sandbox"]
