"""Runs the steps of an adoption, for manifests or for a running operator. `cli/adopt.py` calls these functions."""

from dataclasses import replace

from nsgate.core.base.errors import Problem
from nsgate.core.model.adoptions import Added, Adoption, Choices
from nsgate.deploy.adopt import originals
from nsgate.deploy.adopt.configure.needs import Needs, derive_needs, viewers_of
from nsgate.deploy.adopt.configure.scope_file import ScopeFile
from nsgate.deploy.adopt.confine.steps import Confinement, confine, fit_to_scope
from nsgate.deploy.adopt.identify.accounts import bound_accounts, granted_to
from nsgate.deploy.adopt.identify.operator import Operator, identify_operator
from nsgate.deploy.adopt.manifest import LONG_RUNNING_KINDS, Manifest
from nsgate.deploy.adopt.new_objects import NewObjects
from nsgate.deploy.adopt.options import Options, combined, with_discovery
from nsgate.deploy.adopt.read.live import LiveOperator
from nsgate.deploy.adopt.read.managers import managers_of
from nsgate.deploy.adopt.redirect.pods import is_redirected, redirect_pods
from nsgate.deploy.adopt.report import warnings
from nsgate.deploy.adopt.report.build import Result, build_report
from nsgate.deploy.adopt.report.model import Report


def adopt(manifests: list[Manifest], options: Options) -> tuple[str, Report]:
    """Returns the scoped manifests and the report. The config is written last, once nothing else can fail."""
    _refuse_openshift_bindings(manifests)
    given = list(manifests)
    file = ScopeFile(options.config_out, options.scope)
    file.choose_members(options.selector, options.on_demand)
    earlier = _earlier_adoption(manifests, options.flags, file)
    choices = _choices_that_apply(manifests, options, earlier)
    new_objects = NewObjects(earlier.name if earlier else file.unused_adoption_name())

    operator = identify_operator(manifests, choices, options.flags, options.system_ns)
    confinement = confine(operator, new_objects, is_first_adoption=earlier is None)

    viewers = viewers_of(confinement.rights, operator.accounts)
    profile = operator.profile_for(viewers)
    needs = derive_needs(operator, confinement.rights, profile)
    adoption = _adoption_record(new_objects.adoption, operator, confinement, needs, earlier)
    scope = file.merge(adoption, needs, options.sharded)
    fit_to_scope(operator, scope)

    notes = list(warnings.on_missing_namespace(operator))
    notes += warnings.on_config(file, scope, viewers, is_first_adoption=earlier is None)
    notes += warnings.on_borrowed_kinds(needs.borrowed, scope)
    notes += redirect_pods(operator, viewers, new_objects)

    is_from_cluster = options.managers is not None
    printed = _changed_or_added(manifests, given) if is_from_cluster else manifests
    text = "".join(manifest.text() for manifest in printed)
    report = build_report(Result(operator, confinement, adoption, scope, profile), options, notes)
    file.save()
    return text, report


def adopt_live(running: LiveOperator, options: Options) -> tuple[str, Report]:
    """Adopts a running operator. Only the objects that change are returned, and their old state is saved in a file."""
    as_stored = [Manifest(obj) for obj in running.objects]
    discovered = Choices()
    if options.discover:
        discovered = with_discovery(discovered, as_stored, options.discover)
    manifests = running.manifests(discovered)
    options = _limited_to_accounts(options, running.accounts, bound_accounts(manifests))
    options = replace(options, managers=managers_of(running.objects))

    has_grants = any(running.accounts.intersection(granted_to(manifest)) for manifest in as_stored)
    was_adopted = has_grants or any(map(is_redirected, as_stored))
    texts_before = {manifest: manifest.text() for manifest in manifests}
    text, report = adopt(manifests, options)

    file = originals.file_of(options.config_out, report.adoption)
    try:
        if not was_adopted:
            originals.save(file, texts_before)
        elif file.exists():  # by themselves, the objects that change now would not undo the adoption
            originals.add_to_saved(file, texts_before)
    except (OSError, Problem) as error:
        report.warnings.append(f"The original objects could not be saved: {error}")
    return text, report


def _limited_to_accounts(options: Options, accounts: set[str], bound: set[str]) -> Options:
    """Sets --account to the running operator's accounts, so that other accounts in its bindings keep their rights."""
    own_bound = accounts & bound
    if not own_bound:
        raise Problem(f"no ClusterRoleBinding names {', '.join(sorted(accounts))}, so there is nothing to scope")
    if options.flags.accounts or own_bound == bound:
        return options
    flags = options.flags.model_copy(update={"accounts": tuple(sorted(own_bound))})
    return replace(options, flags=flags)


def _changed_or_added(manifests: list[Manifest], given: list[Manifest]) -> list[Manifest]:
    """Returns the objects that the adoption changed or added, and the workloads, so that the output is never empty."""
    found = []
    for manifest in manifests:
        if manifest not in given or manifest.has_changed or manifest.kind in LONG_RUNNING_KINDS:
            found.append(manifest)
        else:
            found += manifest.additions
    return found


def _refuse_openshift_bindings(manifests: list[Manifest]) -> None:
    for manifest in manifests:
        is_old_api = manifest.obj["apiVersion"] == "authorization.openshift.io/v1"
        if is_old_api and manifest.obj["kind"] == "ClusterRoleBinding":
            raise Problem(
                f"ClusterRoleBinding {manifest.name} is in OpenShift's old API, where it would stay cluster-wide; "
                "write it as rbac.authorization.k8s.io/v1"
            )


def _earlier_adoption(manifests: list[Manifest], flags: Choices, file: ScopeFile) -> Adoption | None:
    """Returns the stored adoption of this operator, which is known by its accounts."""
    named = file.adoption_of(flags.accounts)
    if named:
        return named
    # A binding may name an account with no namespace. The flag, or the choice that was stored, then supplies that.
    if flags.operator_namespace:
        homes = {flags.operator_namespace}
    else:
        homes = {stored.choices.operator_namespace for stored in file.adoptions if stored.choices.operator_namespace}
    bound = bound_accounts(manifests)
    candidates = set(bound)
    for account in bound:
        if account.startswith("/"):
            candidates.update(home + account for home in homes)
    return file.adoption_of(candidates)


def _choices_that_apply(manifests: list[Manifest], options: Options, earlier: Adoption | None) -> Choices:
    stored = earlier.choices if earlier and not options.forget else Choices()
    choices = combined(stored, options.flags)
    if options.discover:
        return with_discovery(choices, manifests, options.discover)
    return choices


def _adoption_record(
    name: str, operator: Operator, confinement: Confinement, needs: Needs, earlier: Adoption | None
) -> Adoption:
    """Returns the entry that the scope stores for this adoption. It is validated with the rest of the scope."""
    accounts = set(confinement.rights)
    if earlier:
        accounts.update(earlier.accounts)
    granted_roles = set()
    for roles in needs.grants.values():
        granted_roles.update(roles)
    return Adoption.model_construct(
        name=name,
        accounts=tuple(sorted(accounts)),
        roles=tuple(sorted(granted_roles)),
        choices=operator.choices,
        owned=confinement.owned,
        guard_bindings=confinement.can_delegate,
        added=earlier.added if earlier else Added(),
    )
