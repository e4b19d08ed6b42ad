"""Whether a remote cluster's changed kubeconfig still leads to the same cluster."""

import base64
from datetime import UTC, datetime

from nsgate.certs.issue import new_ca
from nsgate.controller._served_cluster import is_same_cluster
from nsgate.core.kube.client.kubeconfig import Context
from nsgate.core.kube.client.sanitise import sanitise
from nsgate.core.model.clusters import RemoteCluster


def test_a_wholly_new_ca_means_another_cluster():
    old, new = (new_ca(datetime.now(UTC)).certificate_pem for _ in range(2))

    def remote(ca):
        where = {"server": "https://127.0.0.1", "certificate-authority-data": base64.b64encode(ca).decode()}
        return RemoteCluster("c", sanitise(Context("c", where, {"token": "t"}), ()))

    assert [is_same_cluster(remote(old), remote(ca)) for ca in (old, old + new, new)] == [True, True, False]
