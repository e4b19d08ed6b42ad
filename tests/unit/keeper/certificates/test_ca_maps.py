"""Which of the cluster's own CAs the keeper publishes, given its kubeconfig."""

from datetime import UTC, datetime

from nsgate.certs.issue import new_ca
from nsgate.core.kube.client.kubeconfig import Kubeconfig
from nsgate.keeper.certificates.ca_maps import cluster_cas

OLD, NEW = (new_ca(datetime.now(UTC)) for _ in range(2))


def test_the_clusters_cas_follow_the_mounted_file(tmp_path):
    kubeconfig = Kubeconfig("https://127.0.0.1", ca=OLD.certificate_pem, ca_file=str(tmp_path / "ca.crt"))
    (tmp_path / "ca.crt").write_bytes(OLD.certificate_pem + NEW.certificate_pem)
    assert cluster_cas(kubeconfig).encode() == OLD.certificate_pem + NEW.certificate_pem


def test_a_key_beside_the_clusters_ca_is_not_published():
    kubeconfig = Kubeconfig("https://127.0.0.1", ca=OLD.key_pem + OLD.certificate_pem)
    assert cluster_cas(kubeconfig).encode() == OLD.certificate_pem
