import subprocess
import sys

import pytest

from support import ROOT, clean_env, nsgate, scope_config

FULL = scope_config(
    resources=["pods", "widgets.example.com", {"name": "secrets", "watch": "namespaced"}],
    grants=[{"clusterRole": "view", "serviceAccount": "a/b"}],
    optIn="restricted",
)


def test_the_output_is_deterministic_and_has_no_ca_bundle():
    outputs = {nsgate("manifests", "-f", "-", input=FULL, env=clean_env(PYTHONHASHSEED=seed)).stdout for seed in "12"}
    assert len(outputs) == 1
    assert "caBundle" not in (text := outputs.pop()) and "kind: MutatingWebhookConfiguration" in text


@pytest.mark.parametrize("command", [["manifests"], ["replay", ROOT / "tests/recordings"]])
def test_offline_commands_load_no_cluster_client(command):
    args = [sys.executable, "-X", "importtime", "-m", "nsgate.cli", *command, "-f", ROOT / "deploy/config.yaml"]
    done = subprocess.run(args, capture_output=True, text=True, check=True)
    assert "nsgate.core.model.config" in done.stderr and "kubernetes_asyncio" not in done.stderr
