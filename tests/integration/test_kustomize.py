"""The Kustomize base in deploy/base is what `nsgate manifests` renders, and kubectl can build it."""

import subprocess

from nsgate.deploy.sandbox._binaries import find_binaries
from support import ROOT, nsgate


def test_the_kustomize_base_is_fresh_and_builds():
    rendered = nsgate("manifests", "-f", ROOT / "deploy/config.yaml").stdout
    assert rendered == (ROOT / "deploy/base/nsgate.yaml").read_text(), "run `make base`"
    built = subprocess.check_output([find_binaries() / "kubectl", "kustomize", ROOT / "deploy/base"], text=True)
    assert built.count("\n---\n") == rendered.count("\n---\n")
