"""The words in the ACTION column of `nsgate plan`, and the totals and warnings that are printed below its rows."""

from collections import defaultdict
from enum import StrEnum

from nsgate.core.base.errors import first_few
from nsgate.core.base.yamlio import Json


class Verb(StrEnum):
    """What an action does. The values are public, as `-o json` prints them. `MEANINGS` explains each."""

    JOIN = "join"
    LEAVE = "leave"
    HOLD = "hold"
    TAG = "tag"
    UNTAG = "untag"
    UNTAG_AFTER_DRAIN = "untag after the drain"
    UNTAG_AT_PRUNE = "untag at prune"
    GRANT = "grant"
    REVOKE = "revoke"
    REVOKE_AFTER_DRAIN = "revoke after the drain"
    REVOKE_AT_PRUNE = "revoke at prune"
    WAIT_FOR = "wait for"
    STRAND = "strand"
    NOT_SERVE = "not serve"
    ADMIT_VIEWER = "admit viewer"
    CUT_OFF_VIEWER = "cut off viewer"
    DEPLOY = "deploy"
    REMOVE_AT_PRUNE = "remove at prune"


MEANINGS = {
    Verb.JOIN: "the namespace becomes a member of the scope",
    Verb.LEAVE: "the namespace stops being a member of the scope",
    Verb.HOLD: "the change moves so many namespaces that nsgate holds it back",
    Verb.TAG: "objects get the scope's label, by which the operator sees them",
    Verb.UNTAG: "objects lose the scope's label, and the operator stops seeing them",
    Verb.UNTAG_AFTER_DRAIN: "objects lose the scope's label once the wait is over",
    Verb.UNTAG_AT_PRUNE: "objects keep the scope's label until you run `nsgate prune`",
    Verb.GRANT: "the operator gets a RoleBinding in the namespace",
    Verb.REVOKE: "the operator loses its RoleBinding in the namespace",
    Verb.REVOKE_AFTER_DRAIN: "the operator loses its RoleBinding once the wait is over",
    Verb.REVOKE_AT_PRUNE: "the operator keeps its RoleBinding until you run `nsgate prune`",
    Verb.WAIT_FOR: "the namespace stays served (it drains) until these are gone",
    Verb.STRAND: "nsgate does not wait for this finalizer, so it may never be removed",
    Verb.NOT_SERVE: "the operator's objects are outside the scope, so it ignores them",
    Verb.ADMIT_VIEWER: "the ServiceAccount may read the scope through nsgate's proxy",
    Verb.CUT_OFF_VIEWER: "the ServiceAccount may no longer read the scope through nsgate's proxy",
    Verb.DEPLOY: "nsgate needs this further process, which `nsgate manifests` prints",
    Verb.REMOVE_AT_PRUNE: "this process of nsgate is not needed, and runs until you run `nsgate prune`",
}


def totals(rows: list[Json]) -> list[Json]:
    """Returns one row for each verb in the plan: how often it occurs, in how many namespaces, and what it means."""
    rows_by_verb: defaultdict[Verb, list[Json]] = defaultdict(list)
    for row in rows:
        rows_by_verb[row["action"]].append(row)
    result = []
    for verb, verb_rows in sorted(rows_by_verb.items()):
        total = sum(row["count"] for row in verb_rows)
        namespaces = {row["namespace"] for row in verb_rows if row["namespace"]}
        result.append({"action": verb, "total": total, "namespaces": len(namespaces), "meaning": MEANINGS[verb]})
    return result


def unserved_warnings(rows: list[Json]) -> list[str]:
    """Returns a warning for each scope whose operator has objects in namespaces that it would not serve."""
    namespaces_by_scope: defaultdict[str, set[str]] = defaultdict(set)
    for row in rows:
        if row["action"] == Verb.NOT_SERVE:
            namespaces_by_scope[row["scope"]].add(row["namespace"])
    return [
        f"scope {scope}: these namespaces hold the operator's objects and would not be members: "
        f"{first_few(namespaces)}. Opt in those that it must go on serving. If you are adopting it, do so first"
        for scope, namespaces in sorted(namespaces_by_scope.items())
    ]


def without_implied_moves(rows: list[Json]) -> list[Json]:
    """Leaves out a namespace's "join" or "leave" row if another row already names that namespace in that scope."""
    named = {(row["scope"], row["namespace"]) for row in rows if row["what"]}
    return [row for row in rows if row["what"] or (row["scope"], row["namespace"]) not in named]
