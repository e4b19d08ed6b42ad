"""Tests the rules in examples/alerts.yaml with Prometheus' own promtool, on made-up series."""

import shutil
import sys
from pathlib import Path

import yaml

from interop.operators import BUILT, run
from support import ROOT

RULES = ROOT / "examples/alerts.yaml"
HOURS = 26
# For each series: its alert, its healthy values, and the values that must fire the alert.
# Values are in promtool's notation, START+STEP, with one step a minute.
SERIES = {
    'apiserver_admission_webhook_fail_open_count{name="inside.a.nsgate.dev"}': ("WebhookFailsOpen", "0+0", "0+1"),
    "nsgate_keeper_leading": ("HasNoKeeper", "1+0", "0+0"),
    "nsgate_keeper_problems": ("KeeperReportsProblems", "0+0", "1+0"),
    "nsgate_status_write_failing": ("StatusNotWritten", "0+0", "1+0"),
    'nsgate_large_change_seconds{scope="a"}': ("LargeChange", "0+0", "0+60"),
    "nsgate_held_changes": ("ChangeHeld", "0+0", "1+0"),
    "nsgate_broken_sources": ("SourceBroken", "0+0", "1+0"),
    "nsgate_certificate_expiry_seconds": ("CertificateExpiresSoon", "9000000+0", "900000+0"),
    "nsgate_draining_namespaces": ("DrainIsLong", "0+0", "1+0"),
    "nsgate_call_failures_total": ("HandlersFail", "0+0", "0+1"),
    'nsgate_cluster_up{cluster="east",reason="x"}': ("ClusterDown", "1+0", "0+0"),
    'nsgate_shard_moving_namespaces{shards="a"}': ("ShardsStuck", "0+0", "1+0"),
    'nsgate_shard_replicas{shards="a"}': ("ShardsStuck", "3+0", "0+0"),
    'nsgate_proxy_problems{type="fenced"}': ("ViewerFenced", "0+0", "1+0"),
    'nsgate_proxy_problems{type="unreadable"}': ("ViewerBehind", "0+0", "1+0"),
    'nsgate_proxy_problems{type="stranded"}': ("ViewerBehind", "0+0", "1+0"),
    'nsgate_proxy_problems{type="unrepeated"}': ("WriteNotRepeated", "0+0", "1+0"),
    "nsgate_unconfined_accounts": ("OperatorUnconfined", "0+0", "1+0"),
}


def case(broken):
    """A promtool test in which only the series `broken` is unhealthy, and only its alert fires. With None, none does.

    No series has a label that a scrape config would add, so the rules must work without such labels.
    """
    series = []
    for name, (_, healthy, unhealthy) in SERIES.items():
        values = unhealthy if name == broken else healthy
        series.append({"series": name, "values": f"{values}x{HOURS * 60}"})
    firing = [{"labels": f'{{alertname="Nsgate{SERIES[broken][0]}"}}', "value": 1}] if broken else []
    check = {"expr": 'count by (alertname) (ALERTS{alertstate="firing"})', "eval_time": "25h", "exp_samples": firing}
    return {"interval": "1m", "input_series": series, "promql_expr_test": [check]}


def find_promtool():
    """Returns the promtool on the PATH, or else Debian's, which is downloaded and unpacked without root."""
    folder = BUILT / "prometheus"
    if not (found := shutil.which("promtool") or shutil.which("promtool", path=folder / "usr/bin")):
        (folder / "lists/partial").mkdir(parents=True, exist_ok=True)
        apt = "apt-get", "-o", f"Dir::State::lists={folder / 'lists'}", "-o", f"Dir::Cache={folder}"
        run(*apt, "update")
        available = run("apt-cache", *apt[1:], "dumpavail")
        run(*apt, "download", "promtool" if "Package: promtool" in available else "prometheus")
        [package] = Path(sys.prefix).glob("prom*.deb")
        run("dpkg-deb", "-x", package, folder)
        package.unlink()
    return found or folder / "usr/bin/promtool"


def test_none_fires_while_all_is_well_and_each_fires_for_its_cause(tmp_path):
    rules = yaml.safe_load(RULES.read_text())["groups"][0]["rules"]
    assert {row["alert"] for row in rules} == {f"Nsgate{row[0]}" for row in SERIES.values()}
    tests = {"rule_files": [str(RULES)], "tests": [case(broken) for broken in (None, *SERIES)]}
    (tmp_path / "tests.yaml").write_text(yaml.safe_dump(tests))
    assert "SUCCESS" in run(find_promtool(), "test", "rules", tmp_path / "tests.yaml")
