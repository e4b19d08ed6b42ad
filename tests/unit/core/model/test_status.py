"""How the keeper's status is stored in its ConfigMap and read back, also when it is large enough to be compressed."""

import json
import random

from nsgate.core.model.status import UNNAMED, KeeperProblem, Status


def drains(count):
    """Returns status data with `count` drains. The namespaces have long random names, which compress badly."""
    dice = random.Random(0)
    names = sorted(dice.randbytes(32).hex()[:63] for _ in range(count))
    since = (f"2026-01-01T00:{dice.randrange(60):02}:{dice.uniform(0, 59):06.3f}+00:00" for _ in names)
    entries = {name: {"since": time, "waitingFor": [UNNAMED]} for name, time in zip(names, since, strict=True)}
    return {"held.a": "\n".join(names), "draining.a": json.dumps(entries), "granted": "true"}


def test_ten_thousand_drains_fit_and_open_whole():
    data = drains(10_000)
    stored = Status({}).stored_after(data)
    assert sum(map(len, stored.values())) < 700 << 10
    assert (Status(stored).data, len(Status(stored).draining("a"))) == (data, 10_000)


def test_a_patch_of_one_key_leaves_the_packed_ones_and_few_drains_are_stored_plain():
    status = Status(Status({}).stored_after(drains(4000)))
    assert status.patch_to(status.stored_after({"release.a.b": "now"})) == {"release.a.b": "now"}
    assert status.patch_to(status.stored_after({"held.a": "x", "draining.a": None})) == {"held.a": "x", "packed": None}


def test_a_corrupt_pack_hides_no_other_key():
    assert Status({"packed": "anVuaw==", "granted": "true"}).data == {"granted": "true"}


def test_a_release_counts_for_its_own_drain_and_says_whether_the_operator_is_away():
    since = "2026-12-25T08:00:00.000+00:00"

    def read(release, **replacing):
        data = {"release.a.team": release}
        if replacing:
            data["replacing.a"] = json.dumps(replacing)
        status = Status(data)
        return status.is_released("a", "team", since), status.is_operator_away("a", "team")

    assert read(since) == (True, False)
    assert read(since.replace("08:", "07:")) == (False, False)
    assert read(f"{since} operator-stopped") == (True, True)
    assert read(since, namespace="team") == (True, True)
    assert read(since, namespace="other") == (True, False)
    assert read(since, namespace="team", pods=["old"]) == (True, False)  # newer Pods are served by now


def test_a_removed_scope_keeps_its_record_of_grants_until_it_is_pruned():
    status = Status({"granted": "true", "granted.kept": "team", "granted.removed": "team"})
    assert status.orphans(["kept"]) == ["granted.removed"]


def test_problems_open_with_their_types_and_as_the_plain_text_that_releases_stored():
    typed = {"type": "Patch", "subject": "pods a/b", "message": "cannot patch"}
    status = Status({"problems": json.dumps([typed, "cannot watch"])})
    assert status.problems() == [KeeperProblem(**typed), KeeperProblem("", "", "cannot watch")]
