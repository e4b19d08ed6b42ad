"""From an operator's manifests to the same scoped, the scope's config, and a report."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from nsgate.core.base.errors import Problem, quote
from nsgate.core.base.files import read_bytes
from nsgate.core.base.yamlio import Json, dump_yaml
from nsgate.core.kube import resources
from nsgate.core.model import install
from nsgate.core.model.config import Scope
from nsgate.core.model.configfile import MAX_BYTES, load_document, read_config
from nsgate.core.model.validation import validate
from nsgate.deploy.adopt import drain, rules, shapes
from nsgate.deploy.adopt.documents import Manifest
from nsgate.deploy.adopt.kinds import Kinds
from nsgate.deploy.adopt.pods import pod_in, point_at_proxy
from nsgate.deploy.adopt.roles import Rights, Roles, bound_accounts

# With a write to one of these, cluster-wide, an account can get any right.
_POWERFUL = (
    "clusterrolebindings.",
    "clusterroles.",
    "mutatingwebhookconfigurations.",
    "users",
    "groups",
)


@dataclass(frozen=True)
class Wishes:
    scope: str
    selector: str
    system_ns: str
    operator_namespace: str | None
    own_namespace: bool
    webhooks: bool
    sharded: bool = False
    accounts: tuple[str, ...] = ()
    namespaced: tuple[str, ...] = ()
    cluster_scoped: tuple[str, ...] = ()
    keep_roles: tuple[str, ...] = ()


def adopt(manifests: list[Manifest], wishes: Wishes, config_out: Path) -> tuple[str, list[str]]:
    """Writes the config last, once nothing else can fail."""
    kinds, bound = Kinds(manifests, wishes.namespaced, wishes.cluster_scoped), bound_accounts(manifests)
    pods = [(each, pod, _account(each, pod, bound, wishes)) for each in manifests if (pod := pod_in(each))]
    accounts = {*wishes.accounts} or {account for each, _, account in pods if each.kind in shapes.SERVERS} & bound
    if strangers := sorted(accounts - bound):
        raise Problem(
            f"--account: no ClusterRoleBinding names {quote(strangers[0])}; "
            f"they name {', '.join(sorted(bound)) or 'none'}"
        )
    roles = Roles(manifests, kinds, accounts, wishes.keep_roles)
    roles.confine()
    roles.keep_at_home(everything=wishes.own_namespace)
    if not (rights := {account: each for account, each in roles.rights.items() if each.grants}):
        raise Problem(
            "no workload's ServiceAccount has a ClusterRoleBinding to namespaced kinds; render the operator for "
            "all namespaces, and if its Deployment is not in the input, name the account with --account"
        )
    scope, data = _scope(rights, kinds, wishes)
    notes = [
        f"ServiceAccount {each} keeps its rights: it is not adopted (--account)" for each in sorted(bound - accounts)
    ]
    for manifest, pod, account in (each for each in pods if each[2] in rights):
        found = (each for each in manifests if each.kind == "ServiceAccount" and each.name == account.partition("/")[2])
        automounted = all(each.obj.get("automountServiceAccountToken") is not False for each in found)
        notes += [
            f"{manifest.kind} {manifest.name} {each}"
            for each in point_at_proxy(pod, wishes.system_ns, automounted=automounted)
        ]
    if wishes.sharded:
        roles.allow_own_leases()
        notes += (note for account, each in rights.items() for note in _on_shards(account, each, kinds))
    notes += _narrow_webhooks(manifests, scope) if wishes.webhooks else []
    notes += _notes(manifests, kinds, wishes)
    text = "".join(each.text() for each in manifests)
    written = _write(scope, data, config_out)
    report = [line for account, each in rights.items() for line in _report(account, each, kinds, scope)]
    report += drain.report(written)
    if not wishes.own_namespace and any(None in each.grants.values() for each in rights.values()):
        notes.append(
            "a role that is not in the input gives nothing in the operator's own namespace, not even its Lease, "
            "without --own-namespace"
        )
    elif not wishes.own_namespace:
        report.append("In its own namespace it keeps its Roles, Leases, Events and named objects (--own-namespace).")
    report += [f"warning: {each}" for each in notes]
    return text, [
        *report,
        f"Wrote {config_out}. Apply nsgate's manifests with it first: the operator's Pods wait for that.",
        "Before you apply the operator, opt in the namespaces that it serves today: `nsgate plan` names them.",
    ]


def _account(manifest: Manifest, pod: Json, bound: set[str], wishes: Wishes) -> str:
    name = pod.get("serviceAccountName") or pod.get("serviceAccount") or "default"
    if namespace := manifest.obj["metadata"].get("namespace") or wishes.operator_namespace:
        return f"{namespace}/{name}"
    if len(found := sorted(each for each in bound if each.endswith(f"/{name}"))) > 1 or f"/{name}" in found:
        raise Problem(
            f"{manifest.kind} {manifest.name} names no namespace, nor do its bindings agree on one; "
            "pass --operator-namespace"
        )
    return found[0] if found else f"/{name}"


def _scope(rights: dict[str, Rights], kinds: Kinds, wishes: Wishes) -> tuple[Scope, Json]:
    moved = [rule for each in rights.values() for found in each.grants.values() for rule in found or ()]
    verbs = rules.verbs_on(moved, kinds, namespaced=True)
    named = [each.strip().lower() for given in wishes.namespaced for each in given.split(",")]
    waits = drain.derive(verbs, kinds, named)
    if not (listed := sorted(name for name in {*rules.managed(verbs), *named, *waits["objects"]} if "*" not in name)):
        raise Problem("cannot tell which kinds the operator works on; name them with --namespaced")
    sure = {each for each in listed if each in resources.BUILT_IN or each in kinds.defined}
    data: Json = {
        "name": wishes.scope,
        "namespaces": {"selector": wishes.selector},
        "watch": "namespaced",
        "resources": [each if each in sure else {"name": each, "optional": True} for each in listed],
        "grants": [
            {"clusterRole": role, "serviceAccount": name}
            for name, each in rights.items()
            for role in sorted(each.grants)
        ],
        "viewers": [{"serviceAccount": each, "sharded": True} if wishes.sharded else each for each in rights],
        "drain": waits,
    }
    flags = {"name": "--scope", "namespaces": "--selector"}
    try:
        scope = validate(Scope, data, lambda at: (flags.get(str(at[0]) if at else "", "the derived scope"), 0, at))
    except Problem as error:
        raise Problem(str(error).replace(":0:", ":")) from None
    return scope, data


def _write(derived: Scope, scope: Json, path: Path) -> Scope:
    """Keeps the other scopes of an existing file, and all that this one has for other accounts.

    `scope` is `derived` as the file will spell it. Returns the scope as the file then has it.
    """
    before: Json = {"version": 1, "scopes": []}
    if existing := path.is_file() and path.stat().st_size > 0:
        config = read_config(str(path))
        before = load_document(read_bytes(str(path), MAX_BYTES), str(path)).value
    old = next((each for each in before["scopes"] if each["name"] == scope["name"]), None)
    new = {**(old or {}), **scope, "namespaces": {**(old or {}).get("namespaces", {}), **scope["namespaces"]}}
    if old:
        known = {each.name for each in config.by_name[scope["name"]].resources}
        added = [each for each in scope["resources"] if (each if isinstance(each, str) else each["name"]) not in known]
        adopted = {_account_in(each): each for each in scope["viewers"]}
        others = [each for each in old.get("grants", ()) if each["serviceAccount"] not in adopted]
        new["resources"], new["grants"] = [*old.get("resources", ()), *added], [*others, *scope["grants"]]
        viewers = {_account_in(each): each for each in old.get("viewers", ())}
        for account, viewer in adopted.items():
            known_viewer = viewers.setdefault(account, viewer)
            if isinstance(viewer, dict):
                viewers[account] = {**known_viewer, **viewer} if isinstance(known_viewer, dict) else viewer
        new["viewers"] = list(viewers.values())
        new["drain"] = drain.merged(config.by_name[derived.name], old.get("drain") or {}, derived)
    after = {**before, "scopes": [new if each is old else each for each in before["scopes"]] + [new] * (not old)}
    written = validate(Scope, new, lambda at: (str(path), 1, at))
    if existing and after == before:
        return written
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(dump_yaml(after), encoding="utf-8")
    except OSError as error:
        raise Problem(f"--config-out: {path}: {error.strerror}") from None
    return written


def _account_in(viewer: str | Json) -> str:
    return viewer if isinstance(viewer, str) else str(viewer["serviceAccount"])


def _narrow_webhooks(manifests: list[Manifest], scope: Scope) -> Iterator[str]:
    for manifest in (each for each in manifests if each.kind in shapes.REGISTRATIONS):
        for entry in manifest.obj.get("webhooks") or ():
            selector = entry["namespaceSelector"] = entry.get("namespaceSelector") or {}
            terms = selector["matchExpressions"] = list(selector.get("matchExpressions") or ())
            terms += [term.expression() for term in scope.namespaces.selector if term.expression() not in terms]
        yield f"{manifest.kind} {manifest.name} is now called in members only; what is written elsewhere goes unchecked"


def _notes(manifests: list[Manifest], kinds: Kinds, wishes: Wishes) -> Iterator[str]:
    if kinds.unknown:
        yield (
            f"cannot tell whether these are namespaced, so they are granted in members only: "
            f"{', '.join(sorted(kinds.unknown))}. "
            "Say which are with --namespaced or --cluster-scoped, or include their CRDs"
        )
    for each in manifests:
        groups = (
            [one["name"] for one in each.obj.get("subjects") or () if one["kind"] == "Group"]
            if each.kind == "ClusterRoleBinding"
            else []
        )
        if any(name.startswith(("system:serviceaccounts", "system:authenticated")) for name in groups):
            yield f"ClusterRoleBinding {each.name} binds a group that may hold the operator, and stays cluster-wide"
        if each.kind in shapes.REGISTRATIONS and not wishes.webhooks:
            yield f"{each.kind} {each.name} is still called in every namespace; --webhooks narrows it to the members"
        if each.kind == "NetworkPolicy" and "egress" in (each.obj.get("spec") or {}):
            yield f"NetworkPolicy {each.name} must let the operator reach port {install.TLS_PORT} in {wishes.system_ns}"


def _on_shards(account: str, rights: Rights, kinds: Kinds) -> Iterator[str]:
    yield f"each replica of {account} sees only its own namespaces; work that spans namespaces must not be sharded"
    verbs = rules.verbs_on(rights.kept, kinds, namespaced=False)
    if written := [each for each in verbs if verbs[each] - {"get", "list", "watch"} and "reviews." not in each]:
        yield f"it may write {', '.join(written[:4])}, and only one of its replicas will be allowed to"


def _is_powerful(resource: str, verbs: set[str]) -> bool:
    """Whoever labels a namespace opts it in, and a GET of nodes/proxy reaches exec."""
    if resource == "namespaces":
        return bool(verbs & {"*", "update", "patch"})
    return resource == "nodes/proxy" or (resource.startswith(_POWERFUL) and bool(verbs - {"get", "list", "watch"}))


def _report(account: str, rights: Rights, kinds: Kinds, scope: Scope) -> Iterator[str]:
    yield f"ServiceAccount {account}"
    yield f"  Before in every namespace, now only in those with {','.join(map(str, scope.namespaces.selector))}:"
    yield from (
        f"    {each}" for each in rules.describe(rule for found in rights.grants.values() for rule in found or ())
    )
    for role in (name for name, found in rights.grants.items() if found is None):
        yield f"    all of ClusterRole {role}, which is not in the input, less its cluster-scoped rules (--keep-role)"
    if rights.kept:
        yield "  Still cluster-wide, as these are in no namespace:"
        yield from (f"    {each}" for each in rules.describe(rights.kept))
    yield from (f"  Still cluster-wide, whole: ClusterRole {each}" for each in rights.whole)
    verbs = rules.verbs_on(({**each, "resourceNames": None} for each in rights.kept), kinds, namespaced=False)
    if powerful := [each for each in verbs if _is_powerful(each, verbs[each])]:
        yield f"  warning: by {', '.join(powerful[:4])} it can still give itself more; remove them if you can"
