"""How the proxy parses a request: which collection a read is for, and in which namespace a write is fenced."""

from urllib.parse import quote

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from nsgate.core.kube.errors import ApiError
from nsgate.proxy.requests import is_proxied, parse_read, parse_write
from support import config, path, scope_config

MAPS = path("configmaps")
NOISE = st.lists(st.sampled_from([*"ab=&;%20+,#\0é", "labelSelector", "%00", "%26"])).map("".join)


@given(NOISE, st.text())
def test_whatever_the_query_the_tag_leads_the_only_selector(noise, selector):
    read = parse_read("GET", MAPS, f"{noise}&labelSelector={quote(selector, errors='replace')}", {})
    assume(read)
    sent = read.narrowed(config(scope_config()).scopes[0].tag)["labelSelector"]
    assert f"{sent},".startswith("scope.nsgate.dev/a=true,")


@pytest.mark.parametrize(("text", "number"), [("5", 5), ("%2B5", 5), ("-5", 0), ("", 0), ("9" * 18, 10**9)])
def test_a_limit_is_read_as_the_api_server_reads_it(text, number):
    assert parse_read("GET", MAPS, f"limit={text}", {}).count("limit") == number


def test_an_informers_list_and_its_watches_have_one_key():
    def key(query, accept="application/json"):
        return parse_read("GET", MAPS, query, {"Accept": accept}).key

    assert key("limit=500&resourceVersion=0") == key("watch=true&resourceVersion=7&timeoutSeconds=300")
    metadata = "application/json;as=PartialObjectMetadata"
    assert key("", metadata + "List;g=meta.k8s.io;v=v1") == key("watch=1", metadata + ";g=meta.k8s.io;v=v1")
    assert len({key(""), key("labelSelector=a"), key("fieldSelector=a%3Db"), key("", metadata)}) == 4


@pytest.mark.parametrize(
    ("target", "namespace"),
    [
        ("/api/v1/namespaces/a/pods", "a"),
        ("/api/v1/namespaces/a/pods/p/exec", "a"),
        ("/api/v1/namespaces/%61/pods", "a"),
        ("/api/v1/namespaces/a", "a"),
        ("/apis/ray.io/v1/namespaces/a/rayclusters/r/status", "a"),
        ("/apis/example.com/v1/namespaces/a/events", "a"),
        ("/api/v1/namespaces/a/events", None),
        ("/apis/events.k8s.io/v1/namespaces/a/events/e", None),
        ("/apis/coordination.k8s.io/v1/namespaces/a/leases/l", None),
        ("/api/v1/nodes/n", None),
    ],
)
def test_every_write_in_a_namespace_is_fenced_but_leases_and_events(target, namespace):
    place = parse_write(target)
    assert (place.namespace if place.is_fenced else None) == namespace


@pytest.mark.parametrize(
    ("target", "verb"),
    [("/api/v1/configmaps/", "list"), ("/api/v1/watch/configmaps", "watch"), ("/api/v1/watch/configmaps/", "watch")],
)
def test_the_older_spellings_of_a_collection_are_read_as_the_plain_one(target, verb):
    read = parse_read("GET", target, "", {})
    assert (read.path, read.verb, read.key) == (MAPS, verb, parse_read("GET", MAPS, "", {}).key)


@pytest.mark.parametrize(
    ("target", "expected"),
    [
        ("/api/v1/namespaces/a/pods/p/proxy", True),
        ("/api/v1/namespaces/a/services/s:80/proxy/upload", True),
        ("/api/v1/namespaces/a/pods/proxy", False),
        ("/api/v1/namespaces/a/pods/proxy/status", False),
        ("/api/v1/namespaces/proxy/configmaps", False),
        ("/apis/example.com/v1/namespaces/a/widgets/proxy/status", False),
    ],
)
def test_an_object_or_a_namespace_named_proxy_is_an_ordinary_one(target, expected):
    assert is_proxied(target) == expected


def test_a_version_from_the_future_is_refused_as_clients_expect():
    read = parse_read("GET", MAPS, "resourceVersion=11", {})
    read.check_version("11")
    with pytest.raises(ApiError) as raised:
        read.check_version("10")
    assert (raised.value.status, raised.value.details["causes"][0]["reason"]) == (504, "ResourceVersionTooLarge")
