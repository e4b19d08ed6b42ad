"""How the proxy renames a sharded operator's Lease, so that each of the operator's Pods has its own."""

import json

import pytest

from nsgate.core.kube.selector import SUBDOMAIN
from nsgate.proxy.callers import Caller
from nsgate.proxy.sharding.leases import own_name, parse_lease, renamed

CALLER = Caller("operator", "01234567", "pod")
LEASES = "/apis/coordination.k8s.io/v1/namespaces/{}/leases"


@pytest.mark.parametrize(
    ("method", "path", "asked"),
    [
        ("POST", LEASES.format("a"), ("a", "")),
        ("PUT", LEASES.format("a") + "/x.example.com", ("a", "x.example.com")),
        ("GET", LEASES.format("a"), None),
        ("GET", LEASES.format("kube-node-lease") + "/node", None),
    ],
)
def test_only_a_request_about_one_lease_is_renamed(method, path, asked):
    assert parse_lease(method, path) == asked


def test_a_lease_keeps_all_but_its_name_and_a_patch_stays_as_it_is():
    lease = {"metadata": {"name": "x", "labels": {"a": "b"}}, "spec": {"holderIdentity": "x"}}
    body, name = renamed(json.dumps(lease).encode(), CALLER, owned=False)
    meta = {"name": "x-pod-01234", "labels": {"a": "b", "nsgate.dev/shard": "01234567"}}
    assert (json.loads(body), name) == ({**lease, "metadata": meta}, "x")
    for patch in (b'[{"op": "remove", "path": "/spec"}]', b'{"spec": {}}', b""):
        assert renamed(patch, CALLER, owned=False) == (patch, "")


@pytest.mark.parametrize("length", range(234, 254))
def test_a_long_name_stays_valid(length):
    assert SUBDOMAIN.fullmatch(own_name("a" * length, Caller("operator", "01234567", "p.od")))
