"""Which fields of a remote cluster's kubeconfig Secret are refused, without its token being quoted."""

import base64
import json

import pytest

from nsgate.core.kube.client.kubeconfig import Context
from nsgate.core.model.clusters import read_secret


@pytest.mark.parametrize(
    ("cluster_fields", "user_fields", "message"),
    [
        ({}, {"exec": {"command": "sh"}}, 'it would run "sh"'),
        ({}, {"exec": {"command": "aws", "env": [{"name": "LD_PRELOAD", "value": "x"}]}}, 'may not set "LD_PRELOAD"'),
        ({}, {"auth-provider": {"name": "oidc"}}, '"auth-provider" is not allowed'),
        ({}, {"tokenFile": "token"}, '"tokenFile" is not allowed'),
        ({}, {"client-key": "key"}, '"client-key" is not allowed'),
        ({}, {"as": "admin"}, '"as" is not allowed'),
        ({}, {"token": "hunter2\nX: y"}, "no token has"),
        ({}, {"token": None}, "no credentials"),
        ({"certificate-authority": "ca"}, {}, '"certificate-authority" is not allowed'),
        ({"proxy-url": "http://127.0.0.1"}, {}, '"proxy-url" is not allowed'),
        ({"insecure-skip-tls-verify": True}, {}, '"insecure-skip-tls-verify" is not allowed'),
        ({"server": "http://127.0.0.1"}, {}, "plain https://"),
        ({"server": "https://me:hunter2@127.0.0.1"}, {}, "plain https://"),
        ({"server": ["x"]}, {}, "is not text"),
    ],
)
def test_a_secret_may_hold_only_the_allowed_fields(cluster_fields, user_fields, message):
    context = Context("c", {"server": "https://127.0.0.1", **cluster_fields}, {"token": "hunter2", **user_fields}, None)
    kubeconfig = context.document()
    secret = {"metadata": {"name": "c"}, "data": {"kubeconfig": base64.b64encode(json.dumps(kubeconfig).encode())}}
    found = read_secret("nsgate", secret, ["aws"])
    assert found.kubeconfig is None
    assert message in found.problem
    assert "hunter2" not in repr(found)
