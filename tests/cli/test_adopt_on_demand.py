"""`nsgate adopt --on-demand` writes `namespaces.holding`, and keeps it up. The commands run in this process."""

import json

import pytest
import yaml
from cli.adopting import SECRETS, crd, operator, unwrapped

from nsgate.core.base.errors import Problem
from nsgate.core.model.configfile import read_config
from slow.corpus import run

SITES, PAGES = "sites.example.com", "pages.example.com"
CERTIFICATES = "certificates.cert-manager.io"


def with_kinds(*names, account="ops/op", more=()):
    rules = [f"{name.partition('.')[2]} {name.partition('.')[0]} get,list,watch,update" for name in names]
    return [*map(crd, names), *operator(SECRETS, *rules, *more, account=account)]


@pytest.fixture
def adopt(tmp_path):
    def namespaces_after(manifests, *flags):
        (tmp_path / "in.json").write_text("".join(map(json.dumps, manifests)))
        run("adopt", "--scope=w", f"--config-out={tmp_path / 'w.yaml'}", "-f", tmp_path / "in.json", *flags)
        return read_config(str(tmp_path / "w.yaml")).scopes[0].namespaces

    return namespaces_after


def test_it_needs_no_selector_and_a_later_version_adds_its_new_kinds_with_no_flag(adopt):
    assert adopt(with_kinds(SITES), "--on-demand").holding == (SITES,)
    assert adopt(with_kinds(SITES, PAGES)).holding == (SITES, PAGES)


def test_it_combines_with_a_selector_and_is_turned_off_only_if_a_rule_is_left(adopt):
    adopt(with_kinds(SITES), "--on-demand")
    with pytest.raises(Problem, match="would have no members; pass --selector or --on-demand"):
        adopt(with_kinds(SITES), "--no-on-demand")
    both = adopt(with_kinds(SITES), "--selector=a=b")
    assert (both.holding, len(both.selector)) == ((SITES,), 1)
    assert adopt(with_kinds(SITES), "--no-on-demand").holding == ()


def test_a_second_operator_adds_its_kinds_and_takes_them_out_when_it_is_undone(adopt):
    adopt(with_kinds(SITES), "--on-demand")
    assert adopt(with_kinds("books.example.org", account="ops/second")).holding == (SITES, "books.example.org")
    assert adopt([], "--undo", "--account=ops/second").holding == (SITES,)


@pytest.mark.parametrize(
    ("manifests", "reason"),
    [
        (operator(SECRETS), "has no custom kind of its own"),
        (with_kinds(SITES, more=["networking.k8s.io ingresses list,watch"]), "also acts on ingresses"),
    ],
)
def test_an_operator_that_would_lose_sight_of_its_work_is_refused(adopt, tmp_path, manifests, reason):
    with pytest.raises(Problem, match=reason):
        adopt(manifests, "--on-demand")
    assert not (tmp_path / "w.yaml").exists()


def test_a_scope_that_turns_to_demand_keeps_the_kinds_of_its_other_operator(adopt):
    adopt(with_kinds(SITES), "--selector=a=b")
    second = with_kinds("books.example.org", account="ops/second")
    assert adopt(second, "--on-demand").holding == (SITES, "books.example.org")


def test_a_later_version_that_acts_on_ingresses_is_refused_until_they_are_out_of_the_drain(adopt, tmp_path):
    adopt(with_kinds(SITES), "--on-demand")
    later = with_kinds(SITES, more=["networking.k8s.io ingresses list,watch"])
    with pytest.raises(Problem, match="also acts on ingresses"):
        adopt(later)
    adopt(later, "--selector=a=b", "--no-on-demand")
    config = yaml.safe_load((tmp_path / "w.yaml").read_text())
    config["scopes"][0]["drain"]["objects"] = [SITES]
    (tmp_path / "w.yaml").write_text(yaml.safe_dump(config))
    assert adopt(later, "--on-demand").holding == (SITES,)


def test_another_programs_kind_that_the_operator_only_reads_makes_no_member_and_still_holds_a_drain(adopt, tmp_path):
    reader = with_kinds(SITES, more=["cert-manager.io certificates list,watch"])
    assert adopt(reader, "--on-demand").holding == (SITES,)
    assert read_config(str(tmp_path / "w.yaml")).scopes[0].drain_objects == (CERTIFICATES, SITES)
    assert f"only reads {CERTIFICATES}" in unwrapped((tmp_path / "w.report.txt").read_text())

    assert adopt(reader, "--on-demand").holding == (SITES,)
    second = with_kinds("books.example.org", account="ops/second")
    assert adopt(second, "--on-demand").holding == (SITES, "books.example.org")


@pytest.mark.parametrize("verb", ["patch", "delete"])
def test_another_programs_kind_that_the_operator_changes_is_its_work(adopt, verb):
    changer = with_kinds(SITES, more=[f"cert-manager.io certificates list,watch,{verb}"])
    assert adopt(changer, "--on-demand").holding == (CERTIFICATES, SITES)


def test_a_borrowed_kind_that_a_later_version_no_longer_reads_still_makes_no_member(adopt):
    adopt(with_kinds(SITES, more=["cert-manager.io certificates list,watch"]), "--on-demand")
    assert adopt(with_kinds(SITES)).holding == (SITES,)
    assert adopt(with_kinds(SITES), "--on-demand").holding == (SITES,)


def test_a_borrowed_kind_that_the_user_has_listed_stays_and_is_named(adopt, tmp_path):
    reader = with_kinds(SITES, more=["cert-manager.io certificates list,watch"])
    adopt(reader, "--on-demand")
    config = yaml.safe_load((tmp_path / "w.yaml").read_text())
    config["scopes"][0]["namespaces"]["holding"].append(CERTIFICATES)
    (tmp_path / "w.yaml").write_text(yaml.safe_dump(config))
    assert adopt(reader).holding == (SITES, CERTIFICATES)
    assert "each such object lets it into" in unwrapped((tmp_path / "w.report.txt").read_text())


def test_a_second_operators_kind_makes_members_although_the_first_operator_creates_such_objects(adopt):
    adopt(with_kinds(SITES, more=["cert-manager.io certificates list,watch,create"]), "--on-demand")
    assert adopt(with_kinds(CERTIFICATES, account="ops/second")).holding == (SITES, CERTIFICATES)


def test_a_borrowed_kind_makes_members_for_as_long_as_its_own_operator_is_in_the_scope(adopt):
    adopt(with_kinds(SITES, more=["cert-manager.io certificates list,watch"]), "--on-demand")
    assert adopt(with_kinds(CERTIFICATES, account="ops/second")).holding == (SITES, CERTIFICATES)
    assert adopt([], "--undo", "--account=ops/second").holding == (SITES,)


@pytest.mark.parametrize("last", ["reader", "owner"])
def test_a_scope_that_turns_to_demand_leaves_out_only_what_none_of_its_operators_works_on(adopt, last):
    operators = {
        "reader": with_kinds(SITES, more=["cert-manager.io certificates list,watch", "example.org books list,watch"]),
        "owner": with_kinds("books.example.org", account="ops/second"),
    }
    for manifests in operators.values():
        adopt(manifests, "--selector=a=b")
    assert set(adopt(operators[last], "--on-demand").holding) == {SITES, "books.example.org"}


def test_a_selector_that_nothing_can_match_is_refused(adopt):
    with pytest.raises(Problem, match=r"^--selector: no namespace can match a=1,a=2"):
        adopt(with_kinds(SITES), "--selector=a=1,a=2")
