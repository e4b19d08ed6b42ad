"""For generated selectors and names, `is_member` agrees with a real API server.

The API server gets the webhook registrations of 30 generated scopes, pointed at a stub that notes which entries call
it. For dry runs in namespaces with random labels, those must be the entries that `is_member` predicts.
"""

import json
import random

from nsgate.core.model.membership import is_member
from nsgate.deploy.render.registrations import registrations
from support import SYSTEM_NS, config, eventually, in_parallel, json_server, loopback_tls, path, scope_config

CONFIG = scope_config()
CONTROLLERS = ("serviceaccount",)
WITHOUT = ["webhook", "keeper", "controller"]
KEYS, VALUES = ["k", "example.com/k", "n"], ["a", "b", "", "true"]
GLOBS = ["*", "team-*", "*-a", "team-?", "team-a", "kube-*", "kube-extra", "n", "1e3", "t*m*", SYSTEM_NS, "kube-public"]
NAMES = ["team-a", "team-b", "team-ab", "other-a", "n", "1e3", "kube-extra", "kube-other", "kube", "tm"]


def generated_scope(dice, number):
    terms = [
        {"key": dice.choice(KEYS), "operator": operator}
        | ({"values": dice.sample(VALUES, dice.randint(1, 3))} if "In" in operator else {})
        for operator in dice.choices(["In", "NotIn", "Exists", "DoesNotExist"], k=dice.randint(0, 2))
    ]
    if number % 10 == 0:
        terms.append({"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": ["team-a"]})
    namespaces = {"selector": {"matchExpressions": terms}} if terms else {}
    if not terms or dice.random() < 0.6:
        namespaces["names"] = dice.sample(GLOBS, dice.randint(0, 4))
        if namespaces["names"]:
            namespaces["names"] += [f"!{glob}" for glob in dice.sample(GLOBS[1:], dice.randint(0, 1))]
    return {"name": f"s{number}", "namespaces": namespaces, "resources": ["configmaps"], "optIn": "restricted"}


def test_the_api_server_calls_exactly_the_entries_that_membership_predicts(cluster):
    dice = random.Random(3)
    api = cluster.api
    parsed = config(json.dumps({"version": 1, "scopes": [generated_scope(dice, number) for number in range(30)]}))
    for name in NAMES:
        api.create("namespaces", None, name)
    tls, bundle = loopback_tls()
    calls = {}

    def note(route, review):
        """The stub webhook. It allows each request, and notes the entry's path under the request's probe."""
        request = review["request"]
        calls.setdefault(request["object"]["metadata"]["annotations"]["probe"], []).append(route.partition("?")[0])
        return 200, {**review, "request": None, "response": {"uid": request["uid"], "allowed": True}}

    def called(client, method, target, probe, **meta):
        """Sends a dry run that is marked with `probe`, and returns the paths of the entries that it called."""
        calls.pop(probe, None)
        client.call(method, target + "?dryRun=All", {"metadata": {**meta, "annotations": {"probe": probe}}})
        return sorted(calls.get(probe, []))

    tenant = cluster.new_account("tenant", [{"apiGroups": [""], "resources": ["namespaces"], "verbs": ["patch"]}])
    all_tags = {scope.tag.key: "true" for scope in parsed.scopes}
    seen = set()

    def check(case):
        name, wanted = case
        stored = api.label(name, **{**dict.fromkeys(KEYS), **wanted})["metadata"]["labels"]
        inside = {scope.name for scope in parsed.scopes if is_member(scope, name, stored, SYSTEM_NS)}
        inside_without_labels = {scope.name for scope in parsed.scopes if is_member(scope, name, {}, SYSTEM_NS)}
        outside = set(parsed.by_name) - inside
        seen.update((scope, scope in inside) for scope in parsed.by_name)
        expected = (
            sorted(f"/mutate/{scope}/inside" for scope in inside),
            sorted(f"/{phase}/{scope}/outside" for scope in outside for phase in ("mutate", "validate")),
            sorted(f"/validate/{scope}/join" for scope in inside ^ inside_without_labels),
        )

        def observed():
            """The calls for an object with no tag, for one with every tag, and for a tenant who removes the labels."""
            return (
                called(api, "POST", path("configmaps", name), name, name="c"),
                called(api, "POST", path("configmaps", name), name, name="c", labels=all_tags),
                called(tenant, "PATCH", path("namespaces", None, name), name, labels=dict.fromkeys(KEYS)),
            )

        eventually(lambda: observed() == expected, 30)  # the API server reads labels from a cache

    with json_server(note, tls) as url:
        rendered = registrations(parsed, SYSTEM_NS)
        for entry in (entry for registration in rendered for entry in registration["webhooks"]):
            route = entry["clientConfig"]["service"]["path"]
            entry["clientConfig"] = {"url": url + route, "caBundle": bundle}
        for registration in rendered:
            cluster.kubectl("replace", "-f", "-", input=json.dumps(registration))
        for _ in range(3):
            names = [*NAMES, SYSTEM_NS, "kube-public"]
            cases = [(name, {key: dice.choice(VALUES) for key in KEYS if dice.random() < 0.6}) for name in names]
            in_parallel(check, cases, 2)

    # The cases were varied enough: at least half of the scopes had a member, and all had a non-member.
    assert sum(inside for _, inside in seen) >= 15 and sum(not inside for _, inside in seen) == 30
