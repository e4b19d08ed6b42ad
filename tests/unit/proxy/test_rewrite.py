from urllib.parse import parse_qs, quote

from hypothesis import given
from hypothesis import strategies as st

from nsgate.proxy.rewrite import narrow
from support import (
    config,
    path,
)

CONFIG = """
version: 1
scopes:
  - name: apps
    namespaces: {selector: apps=yes}
    resources: [deployments.apps, replicasets.apps, pods, configmaps]
    grants: [{clusterRole: operator, serviceAccount: default/operator}]
    viewers: [default/operator, default/temporary]
    drain: {finalizers: [example.com/x]}
  - name: other
    namespaces: {selector: other=yes}
    resources: [configmaps, services]
    viewers: [default/someone]
"""
MAPS = path("configmaps")


@given(
    st.text(st.sampled_from([*"ab=&;%20+,#\0é", "labelSelector", "%00", "%26"]).map(lambda each: each[0])), st.text()
)
def test_whatever_the_query_the_tag_leads_the_only_selector(noise, selector):
    query = f"{noise}&labelSelector={quote(selector, errors='replace')}"
    if scoped := narrow(config(CONFIG).scopes[0], "GET", MAPS, query, []):
        [sent] = parse_qs(scoped.query)["labelSelector"]
        assert f"{sent},".startswith("scope.nsgate.dev/apps=true,") and not set(scoped.query) & set(";# \0")
