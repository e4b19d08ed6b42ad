from datetime import UTC, datetime, timedelta

import pytest

from nsgate.certs.renew import certificates, renew
from support import SYSTEM_NS

HOST = f"nsgate-webhook.{SYSTEM_NS}.svc"
START = datetime(2030, 1, 1, tzinfo=UTC)


def issuers(data, bundle):
    leaf = certificates(data["tls.crt"])[0]
    return [ca for ca in certificates(bundle) if ca.subject == leaf.issuer]


def test_over_thirty_years_every_leaf_is_current_and_was_trusted_a_step_before():
    data, seen = renew({}, [HOST], START), set()
    for week in range(30 * 52):
        now, published = START + timedelta(weeks=week), data["ca.crt"]
        data = renew(data, [HOST], now, trusted=certificates(published))
        assert certificates(data["tls.crt"])[0].not_valid_after_utc > now + timedelta(days=90)
        assert issuers(data, published) and issuers(data, data["ca.crt"]) and len(certificates(data["ca.crt"])) <= 2
        seen.add(data["ca.key"])
    assert len(seen) == 4


@pytest.mark.parametrize("key", ["ca.crt", "ca.key", "tls.crt", "tls.key"])
def test_a_corrupt_part_heals_and_then_nothing_changes(key):
    data = {**renew({}, [HOST], START), key: b"rubbish"}
    for hour in range(3):
        data = renew(data, [HOST], START + timedelta(hours=hour), trusted=certificates(data["ca.crt"]))
    assert issuers(data, data["ca.crt"]) and data["tls.key"].startswith(b"-----BEGIN PRIVATE KEY")
    assert renew(data, [HOST], START + timedelta(hours=4)) == data
