import base64
from datetime import UTC, datetime

import pytest

from nsgate.certs.issue import new_ca
from nsgate.controller._cluster import _is_same_cluster
from nsgate.core.kube.kubeconfig import Context
from nsgate.core.kube.sanitise import sanitise
from nsgate.core.model.clusters import Remote
from support import Cluster, nsgate

CONFIG = """
version: 1
scopes: [{name: a, namespaces: {selector: a=yes}, resources: [configmaps]}]
clusters: {enabled: true, sources: [multicluster-runtime, cluster-api, argocd]}
"""


class Bare(Cluster):
    def _install(self):
        self.kubectl(
            "apply", "-f", "-", input=nsgate("manifests", "-f", "-", "--remote", "-n", "fleet", input=CONFIG).stdout
        )


@pytest.fixture(scope="module")
def remote():
    """No nsgate install: only what `manifests --remote` renders, in a namespace of another name."""
    with Bare() as running:
        running.file = running.kubeconfig_for("fleet/nsgate-remote")
        yield running


def test_a_wholly_new_ca_means_another_cluster():
    old, new = (new_ca(datetime.now(UTC)).certificate_pem for _ in range(2))

    def remote(ca):
        where = {"server": "https://127.0.0.1", "certificate-authority-data": base64.b64encode(ca).decode()}
        return Remote("c", sanitise(Context("c", where, {"token": "t"}), ()))

    assert [_is_same_cluster(remote(old), remote(ca)) for ca in (old, old + new, new)] == [True, True, False]
