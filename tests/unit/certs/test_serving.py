"""What a server reports once it has loaded its serving certificate."""

from datetime import UTC, datetime

from prometheus_client import REGISTRY

from nsgate.certs.issue import new_ca, new_leaf
from nsgate.certs.serving import ServingCertificate


def test_the_metric_gives_the_expiry_of_the_first_certificate_in_a_chain():
    now = datetime.now(UTC)
    ca = new_ca(now)
    leaf = new_leaf(ca, ["localhost"], now)
    serving = ServingCertificate()
    serving._load({"tls.crt": leaf.certificate_pem + ca.certificate_pem, "tls.key": leaf.key_pem}, "a test")
    assert serving.ready.is_set()
    expiry = REGISTRY.get_sample_value("nsgate_certificate_expiry_seconds")
    assert expiry == leaf.certificate.not_valid_after_utc.timestamp()
