"""Tests how the commands that run a process or the sandbox start, with no cluster: mostly their error messages."""

import os

import pytest

from nsgate.cli.processes import _import_aiohttp_without_system_cas
from support import clean_env, nsgate


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["keeper", "--kubeconfig", "absent"], "the kubeconfig absent cannot be used: there is no such file"),
        (["keeper", "--kubeconfig", "broken"], "is not valid YAML in UTF-8, at line 1"),
        (["keeper", "--kubeconfig", "empty"], "it is empty"),
        (["keeper", "--workers", "0"], '--workers: "0" should be greater than or equal to 1'),
        (["webhook", "--address", "nowhere"], "is not HOST:PORT"),
        (["controller", "--handlers", "absent"], 'no module "absent"'),
        (["controller", "--handlers", "mistake"], 'mistake.py:2: "deployments" needs its right group'),
        (["controller", "--watch-namespace", "a;b"], "is not a namespace name or glob"),
        (["sandbox"], "lacks etcd, kube-apiserver, kubectl"),
    ],
)
def test_a_bad_start_gets_a_message_and_no_traceback(tmp_path, args, message):
    (tmp_path / "broken").write_text("token: hunter2: [")
    (tmp_path / "empty").touch()
    (tmp_path / "mistake.py").write_text("from nsgate.controller import Controller\nController().gone('deployments')")
    done = nsgate(*args, cwd=tmp_path, env=clean_env(KUBEBUILDER_ASSETS=str(tmp_path), KUBECONFIG="absent"))
    assert done.returncode == 1, done.stderr
    assert message in done.stderr
    assert "Traceback" not in done.stderr and "hunter2" not in done.stderr


@pytest.mark.parametrize("given", [None, "/etc/own-cas.pem"])
def test_ssl_cert_file_is_restored_after_aiohttp_is_imported(monkeypatch, given):
    """A kubeconfig that has no CA still needs the system's CAs."""
    monkeypatch.delenv("SSL_CERT_FILE", raising=False)
    if given:
        monkeypatch.setenv("SSL_CERT_FILE", given)
    _import_aiohttp_without_system_cas()
    assert os.environ.get("SSL_CERT_FILE") == given
