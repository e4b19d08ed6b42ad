"""From an operator's manifests to the same scoped, the scope's config, and a report. And the way back."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path

from nsgate.core.base.errors import Problem, quote
from nsgate.core.model.adoptions import ADOPTION_LABEL, Added, Adoption, Choices
from nsgate.core.model.scope import Scope
from nsgate.deploy.adopt.configure.needs import derive_needs, refuse_nothing_to_do, viewers_of
from nsgate.deploy.adopt.configure.scope_file import ScopeFile
from nsgate.deploy.adopt.confine import delegation, webhooks
from nsgate.deploy.adopt.confine.close_routes import Closer
from nsgate.deploy.adopt.confine.outside_members import Places, allow_own_leases, keeps_own_namespace
from nsgate.deploy.adopt.confine.split_roles import AccountRights, Splitter
from nsgate.deploy.adopt.confine.substitute_roles import StandIns
from nsgate.deploy.adopt.identify import namespaces
from nsgate.deploy.adopt.identify.access import routes_within_namespaces
from nsgate.deploy.adopt.identify.accounts import (
    Accounts,
    bound_accounts,
    complete_subjects,
    find_accounts,
    granted_to,
    refuse_unbound,
)
from nsgate.deploy.adopt.identify.kinds import Kinds
from nsgate.deploy.adopt.identify.profile import choose_profile
from nsgate.deploy.adopt.identify.roles import ClusterRoles
from nsgate.deploy.adopt.manifest import Manifest
from nsgate.deploy.adopt.new_objects import Additions
from nsgate.deploy.adopt.options import Options, combined, with_discovery
from nsgate.deploy.adopt.read import schemas
from nsgate.deploy.adopt.read.live import LiveOperator
from nsgate.deploy.adopt.read.managers import managers_of
from nsgate.deploy.adopt.redirect.pods import clear_way_to_proxy, point_at_proxy
from nsgate.deploy.adopt.report import output as report
from nsgate.deploy.adopt.report.build import Outcome


def adopt(manifests: list[Manifest], options: Options) -> tuple[str, report.Report]:
    """Returns the scoped manifests and the report. Writes the config last, once nothing else can fail."""
    _refuse_openshift_bindings(manifests)
    given = list(manifests)
    file = ScopeFile(options.config_out, options.scope)
    file.select(options.selector, options.on_demand)
    earlier = _earlier_adoption(manifests, options, file)
    choices = _choices(manifests, options, earlier)
    options = replace(options, system_ns=choices.namespace or options.system_ns)
    complete_subjects(manifests, choices.operator_namespace)
    refuse_unbound(options.flags, manifests)
    kinds = Kinds(manifests, choices)
    kinds.refuse_contradictions(options.flags)
    warnings = list(_fill_in_namespaces(manifests, kinds, choices))
    accounts = delegation.with_companions(find_accounts(manifests, choices), manifests, choices)

    additions = Additions(earlier.name if earlier else file.unused_name())
    closer = Closer.of(manifests, choices)
    had_within = {account: routes_within_namespaces(account, manifests) for account in accounts.adopted}
    stand_ins = StandIns(manifests, accounts.adopted, closer, additions)
    stand_ins.replace_cluster_wide(choices.keep_roles)
    rights = Splitter(manifests, kinds, closer, additions).confine(accounts.adopted, choices.keep_roles)
    if not earlier:
        refuse_nothing_to_do(rights)
    stand_ins.replace_within_namespaces()
    viewers = viewers_of(rights, accounts)
    places = Places(manifests, additions)
    for account in rights:
        own_namespace = keeps_own_namespace(account, choices.own_namespace, options.system_ns)
        places.keep(account, rights[account], own_namespace=own_namespace)

    servers = [workload for workload in accounts.workloads if workload.is_server and workload.account in viewers]
    profile = choose_profile(choices.profile, [workload.pod for workload in servers])
    needs = derive_needs(rights, accounts, kinds, choices, profile)
    adoption = Adoption.model_construct(
        name=additions.adoption,
        accounts=tuple(sorted({*rights, *(earlier.accounts if earlier else ())})),
        roles=tuple(sorted({role for roles in needs.grants.values() for role in roles})),
        choices=choices,
        owned=_owned(manifests, rights, closer),
        guard_bindings=delegation.can_pass_on(rights, manifests, kinds),
        added=earlier.added if earlier else Added(),
    )
    scope = file.merge(adoption, needs, options.sharded)

    _shard(manifests, accounts, scope, choices)
    if choices.webhooks:
        _narrow_webhooks(manifests, scope)
    warnings += _on_config(file, scope, viewers)
    if not earlier and file.before and file.before.adopted:
        other = file.before.adopted[0].accounts[0]
        warnings.append(
            f"This is adopted as a further operator, and has none of the choices of {other}. If it is that operator "
            f"under a new name, give those flags again, and take the old one out with --undo --account {other}"
        )
    warnings += _point_pods_at_proxy(manifests, accounts, viewers, options.system_ns, additions)
    outcome = Outcome(manifests, options, kinds, accounts, rights, adoption, scope, profile, had_within)
    shown = manifests if options.managers is None else _changes(manifests, given)
    text = "".join(manifest.text() for manifest in shown)
    findings = outcome.report(warnings)
    file.save()
    return text, findings


def adopt_live(operator: LiveOperator, options: Options) -> tuple[str, report.Report]:
    """As `adopt`, for a running operator. Only what changes is returned, and what it was is saved beside the config."""
    as_stored = [Manifest(obj) for obj in operator.objects]
    discovered = with_discovery(Choices(), as_stored, options.discover) if options.discover else Choices()
    manifests = operator.manifests(discovered)
    bound = bound_accounts(manifests)
    if not operator.accounts & bound:
        raise Problem(
            f"no ClusterRoleBinding names {', '.join(sorted(operator.accounts))}, so there is nothing to scope"
        )
    if bound - operator.accounts and not options.flags.accounts:
        named = tuple(sorted(operator.accounts & bound))
        options = replace(options, flags=options.flags.model_copy(update={"accounts": named}))
    before = [(manifest, manifest.text()) for manifest in manifests]
    text, findings = adopt(manifests, replace(options, managers=managers_of(operator.objects)))
    was_adopted = any(operator.accounts.intersection(granted_to(manifest)) for manifest in as_stored)
    originals = "".join(original for manifest, original in before if manifest.has_changed)
    if originals and not was_adopted:
        report.save_originals(findings, options.config_out, originals)
    return text, findings


def _changes(manifests: list[Manifest], given: list[Manifest]) -> list[Manifest]:
    """The objects that were changed or added. The workloads are always there, so that kubectl has one to apply."""
    found = []
    for manifest in manifests:
        if manifest not in given or manifest.has_changed or manifest.kind in schemas.SERVERS:
            found.append(manifest)
        else:
            found += manifest.followers
    return found


def _refuse_openshift_bindings(manifests: list[Manifest]) -> None:
    for manifest in manifests:
        if (manifest.obj["apiVersion"], manifest.obj["kind"]) == (
            "authorization.openshift.io/v1",
            "ClusterRoleBinding",
        ):
            raise Problem(
                f"ClusterRoleBinding {manifest.name} is in OpenShift's old API, where it would stay cluster-wide; "
                "write it as rbac.authorization.k8s.io/v1"
            )


def _earlier_adoption(manifests: list[Manifest], options: Options, file: ScopeFile) -> Adoption | None:
    """The stored adoption of this operator. The input's accounts may lack the namespace that a stored choice gives."""
    if named := file.adoption_of(options.flags.accounts):
        return named
    bound = bound_accounts(manifests)
    stored = file.before.adopted if file.before else ()
    homes = {adoption.choices.operator_namespace for adoption in stored} - {None}
    if options.flags.operator_namespace:
        homes = {options.flags.operator_namespace}
    completed = {f"{home}{account}" for home in homes for account in bound if account.startswith("/")}
    return file.adoption_of(bound | completed)


def _choices(manifests: list[Manifest], options: Options, earlier: Adoption | None) -> Choices:
    stored = earlier.choices if earlier and not options.forget else Choices()
    choices = combined(stored, options.flags)
    return with_discovery(choices, manifests, options.discover) if options.discover else choices


def _fill_in_namespaces(manifests: list[Manifest], kinds: Kinds, choices: Choices) -> Iterator[str]:
    unplaced = namespaces.without_namespace(manifests, kinds)
    if home := choices.operator_namespace or namespaces.home_of(find_accounts(manifests, choices)):
        namespaces.put_into(home, unplaced)
    elif unplaced:
        first = unplaced[0]
        yield f"{first.obj['kind']} {first.name} names no namespace, and several could be meant (--operator-namespace)"


def _owned(manifests: list[Manifest], rights: dict[str, AccountRights], closer: Closer) -> dict[str, tuple[str, ...]]:
    roles = ClusterRoles(manifests)
    cluster_wide = []
    for account_rights in rights.values():
        cluster_wide += account_rights.kept
        cluster_wide += [rule for name in account_rights.whole for rule in roles.rules_by_name(name)]
    return {resource: tuple(names) for resource, names in closer.owned(cluster_wide).items()}


def _shard(manifests: list[Manifest], accounts: Accounts, scope: Scope, choices: Choices) -> None:
    sharded = accounts.adopted & {viewer.service_account for viewer in scope.sharded.values()}
    if not choices.shard_webhooks:
        replicated = [workload for workload in accounts.workloads if workload.is_server and workload.account in sharded]
        webhooks.refuse_sharded_servers(manifests, replicated)
    allow_own_leases(manifests, sharded)


def _narrow_webhooks(manifests: list[Manifest], scope: Scope) -> None:
    if not scope.namespaces.selector:
        raise Problem(f"--webhooks: scope {quote(scope.name)} has no selector to give them; pass --no-webhooks")
    for registration in webhooks.registrations_in(manifests):
        webhooks.call_in_members_only(registration, scope.namespaces.selector)


def _on_config(file: ScopeFile, scope: Scope, viewers: Collection[str]) -> Iterator[str]:
    if file.before and file.before.namespaces.selector != scope.namespaces.selector:
        was = ",".join(map(str, file.before.namespaces.selector)) or "none"
        yield f"The scope's selector was {was}, so its members change for all that use it; see `nsgate plan -f`"
    if file.before and scope.namespaces.holding and not file.before.namespaces.holding:
        yield "The scope now takes members on demand, for all that use it; see `nsgate plan -f`"
    for other in file.config.scopes:
        for account in viewers:
            if other.name != scope.name and account in other.viewers:
                yield f"{account} views scope {other.name} too, and the proxy serves its Pods only while it views one"


def _point_pods_at_proxy(
    manifests: list[Manifest], accounts: Accounts, viewers: Collection[str], system_ns: str, additions: Additions
) -> Iterator[str]:
    for workload in accounts.workloads:
        if workload.account not in viewers:
            continue
        name = workload.account.partition("/")[2]
        definitions = [manifest for manifest in manifests if (manifest.kind, manifest.name) == ("ServiceAccount", name)]
        automounted = all(manifest.obj.get("automountServiceAccountToken") is not False for manifest in definitions)
        notes = list(point_at_proxy(workload.pod, system_ns, automounted=automounted))
        notes += clear_way_to_proxy(workload.manifest, manifests, system_ns, additions)
        for note in notes:
            yield f"{workload.manifest.kind} {workload.manifest.name} {note}"


def undo(config_out: Path, scope: str, accounts: Collection[str]) -> list[str]:
    """Takes one adoption out of the config, and returns the lines that say what is left to do in the cluster."""
    file = ScopeFile(config_out, scope)
    stored = file.before.adopted if file.before else ()
    if not stored:
        raise Problem(f"--undo: {config_out} records no adoption in a scope {quote(scope)}")
    adoption = stored[0] if len(stored) == 1 and not accounts else file.adoption_of(accounts)
    if not adoption:
        examples = " or ".join(candidate.accounts[0] for candidate in stored)
        raise Problem(f"--undo: name the operator by one of its accounts, with --account {examples}")
    is_scope_gone = file.remove(adoption)
    file.save()
    report.remove(config_out, adoption.name)
    originals = report.originals_file(config_out, adoption.name)
    source = f", or, if it has not been upgraded since, {originals}" if originals.exists() else ""
    removed = f"Scope {scope}" if is_scope_gone else f"The operator of {', '.join(adoption.accounts)}"
    return [
        *report.wrapped(f"{removed} is no longer in {config_out}. In this order:"),
        *report.wrapped(f"Apply the operator's own manifests again{source}, and wait for its new Pods.", "  1. "),
        *report.wrapped("Apply nsgate's manifests with the changed config, and run `nsgate prune`.", "  2. "),
        "  3. kubectl delete clusterrolebindings,clusterroles,rolebindings,roles,netpol \\",
        f"       -A -l {ADOPTION_LABEL}={adoption.name}",
    ]
