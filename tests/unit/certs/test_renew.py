"""How the CA and the serving certificate are renewed, and how lost or damaged Secrets are repaired.

`renew` is a pure function of the two Secrets and the time, so the tests call it with dates that are years apart.
"""

from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import rsa

from nsgate.certs.chain import leads_to
from nsgate.certs.issue import CA_LIFE, Pair, new_ca, new_leaf, pem
from nsgate.certs.renew import LAST_MOMENT, NOTICE, Secrets, certificates, listed_cas, renew
from support import SYSTEM_NS

HOST = f"nsgate-webhook.{SYSTEM_NS}.svc"
START = datetime(2030, 1, 1, tzinfo=UTC)
HOUR = timedelta(hours=1)
DAY = timedelta(days=1)


def step(stored, now):
    """Returns the Secrets after one renewal, given that the stored CAs have long been published and trusted."""
    return renew(stored, [HOST], now, published=listed_cas(stored), trusted=listed_cas(stored))


def is_trusted(stored, bundle):
    """Whether a client that has read `bundle` accepts the serving certificate."""
    chain = certificates(stored.serving["tls.crt"])
    return any(leads_to(chain, ca) for ca in certificates(bundle))


def expiry(stored):
    return certificates(stored.serving["tls.crt"])[0].not_valid_after_utc


def in_one_secret(ca, leaf, *other_cas):
    """The serving Secret of a release that kept the CA's key there."""
    bundle = pem([ca.certificate, *other_cas])
    return {"ca.crt": bundle, "ca.key": ca.key_pem, "tls.crt": leaf.certificate_pem, "tls.key": leaf.key_pem}


@pytest.fixture
def first():
    """The Secrets of a new install."""
    return step(Secrets({}, {}), START)


@pytest.mark.parametrize("deleted_weekly", [False, True])
def test_over_thirty_years_an_operator_that_restarts_yearly_always_trusts_the_certificate(first, deleted_weekly):
    stored = first
    bundles = [first.ca["ca.crt"]]
    signing_keys = set()
    for week in range(30 * 52):
        now = START + timedelta(weeks=week)
        stored = step(stored._replace(serving={}) if deleted_weekly else stored, now)
        bundles.append(stored.ca["ca.crt"])
        assert expiry(stored) >= now + LAST_MOMENT
        bundle_a_year_ago = bundles[-53:][0]
        assert is_trusted(stored, bundle_a_year_ago) and is_trusted(stored, bundles[-1])
        assert len(certificates(stored.ca["ca.crt"])) <= 2
        signing_keys.add(stored.ca["ca.key"])
    assert len(signing_keys) == 4


def test_a_lost_serving_certificate_is_replaced_at_once_by_the_same_ca(first):
    healed = renew(first._replace(serving={}), [HOST], START + DAY)
    assert healed.ca == first.ca
    assert healed.serving["tls.key"] != first.serving["tls.key"] and is_trusted(healed, first.ca["ca.crt"])


def test_without_the_cas_secret_the_certificate_is_served_until_its_last_days(first):
    last_moment = expiry(first) - LAST_MOMENT
    announced = step(first._replace(ca={}), START + 300 * DAY)
    assert announced.serving["tls.crt"] == first.serving["tls.crt"]
    assert len(certificates(announced.ca["ca.crt"])) == 2
    assert step(announced, last_moment - HOUR) == announced

    switched = step(announced, last_moment + HOUR)
    assert is_trusted(switched, announced.ca["ca.crt"]) and not is_trusted(switched, first.ca["ca.crt"])
    assert switched.ca == announced.ca
    assert len(certificates(step(switched, last_moment + 2 * HOUR).ca["ca.crt"])) == 1


def test_a_restored_ca_secret_takes_the_new_ca_back(first):
    announced = step(first._replace(ca={}), START + DAY)
    assert step(announced._replace(ca=first.ca), START + 2 * DAY) == first


def test_with_both_secrets_lost_the_new_ca_signs_only_once_it_is_trusted(first):
    waiting = renew(Secrets({}, {}), [HOST], START + DAY, published=listed_cas(first), trusted=listed_cas(first))
    assert waiting.serving["tls.crt"] == b"" and is_trusted(first, waiting.ca["ca.crt"])
    assert is_trusted(step(waiting, START + DAY), waiting.ca["ca.crt"])


def test_a_ca_that_is_found_near_its_end_still_gives_what_notice_it_can(first):
    end = START + CA_LIFE
    stored = step(first, end - NOTICE / 2)
    announced = stored.ca["ca.crt"]
    for days_left in range(180, -10, -1):
        stored = step(stored, end - days_left * DAY + HOUR)
        assert is_trusted(stored, announced)
        assert is_trusted(stored, first.ca["ca.crt"]) == (days_left > LAST_MOMENT.days)


def test_a_keeper_whose_clock_runs_behind_keeps_the_ca(first):
    assert step(first, START - DAY).ca == first.ca


def test_a_change_of_ca_that_an_earlier_release_began_goes_on():
    old, new = new_ca(START), new_ca(START + DAY)
    leaf = new_leaf(old, [HOST], START)
    moved = step(Secrets({}, in_one_secret(new, leaf, old.certificate)), START + 2 * DAY)
    assert moved.ca == {"ca.crt": pem([new.certificate, old.certificate]), "ca.key": new.key_pem}
    assert moved.serving == {"ca.crt": moved.ca["ca.crt"], "tls.crt": leaf.certificate_pem, "tls.key": leaf.key_pem}


def test_after_a_rollback_the_ca_behind_the_serving_certificate_is_kept(first):
    other = new_ca(START + DAY)
    unused = {**first.serving, "ca.crt": other.certificate_pem + first.ca["ca.crt"], "ca.key": other.key_pem}
    assert step(first._replace(serving=unused), START + 2 * DAY) == first

    in_use = in_one_secret(other, new_leaf(other, [HOST], START + DAY))
    kept = step(first._replace(serving=in_use), START + 2 * DAY)
    assert (kept.ca["ca.key"], kept.serving["tls.crt"]) == (other.key_pem, in_use["tls.crt"])


def issued_with_rsa(issuer, name):
    key = rsa.generate_private_key(65537, 2048)
    builder = x509.CertificateBuilder(
        issuer_name=issuer.certificate.subject,
        subject_name=x509.Name.from_rfc4514_string(f"CN={name}"),
        public_key=key.public_key(),
        serial_number=1,
        not_valid_before=START,
        not_valid_after=START + 90 * DAY,
    )
    builder = builder.add_extension(x509.SubjectAlternativeName([x509.DNSName(name)]), critical=False)
    return Pair(builder.sign(issuer.key, hashes.SHA256()), key)


@pytest.mark.parametrize("has_old_ca_secret", [False, True])
def test_a_keeper_that_takes_over_from_another_issuer_keeps_its_certificate(first, has_old_ca_secret):
    root = new_ca(START)
    intermediate = issued_with_rsa(root, "intermediate")
    leaf = issued_with_rsa(intermediate, HOST)
    serving = {"tls.crt": leaf.certificate_pem + intermediate.certificate_pem, "tls.key": leaf.key_pem}
    stored = Secrets(first.ca if has_old_ca_secret else {}, serving)
    taken_over = step(renew(stored, [HOST], START + DAY, published=[root.certificate]), START + 2 * DAY)
    assert serving.items() <= taken_over.serving.items()
    assert is_trusted(taken_over, taken_over.ca["ca.crt"])


@pytest.mark.parametrize("key", ["ca.crt", "ca.key", "next.key", "tls.crt", "tls.key"])
@pytest.mark.parametrize("secret", Secrets._fields)
def test_a_corrupt_part_heals_unnoticed_by_operators_and_then_nothing_changes(first, secret, key):
    stored = first._replace(**{secret: {**getattr(first, secret), key: b"rubbish"}})
    for hour in range(3):
        stored = step(stored, START + hour * HOUR)
        assert is_trusted(stored, first.ca["ca.crt"]) and is_trusted(stored, stored.ca["ca.crt"])
    assert b"rubbish" not in [*stored.ca.values(), *stored.serving.values()]
    assert step(stored, START + 4 * HOUR) == stored
