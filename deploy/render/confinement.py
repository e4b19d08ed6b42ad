"""The ValidatingAdmissionPolicies that close the routes which RBAC cannot close for an adopted account."""

from nsgate.core.base.yamlio import Json
from nsgate.core.model import install, routes
from nsgate.core.model.adoptions import Adoption
from nsgate.core.model.config import Config
from nsgate.core.model.membership import NAME_LABEL, cel
from nsgate.deploy.render.objects import ADMISSION, REQUESTED, admission_rules, manifest

_POD_SECURITY = "pod-security.kubernetes.io/"


def confinement_policies(config: Config) -> list[Json]:
    objects = _label_policy(config)
    for scope in config.scopes:
        for number, adoption in enumerate(scope.adopted, 1):
            objects += _ownership_policy(f"nsgate-adopted.{scope.name}.{number}", adoption)
    return objects


def _label_policy(config: Config) -> list[Json]:
    """No adopted account sets, changes or removes a label that any scope selects, or a Pod Security label.

    This holds accounts with no cluster-wide right to Namespaces too, as a wildcard in a grant covers that Namespace.
    """
    route = routes.NAMESPACE_LABELS
    adoptions = [adoption for scope in config.scopes for adoption in scope.adopted]
    accounts = [account for adoption in adoptions if route in adoption.closed_routes for account in adoption.accounts]
    if not accounts:
        return []
    selected = {term.key for scope in config.scopes for term in scope.namespaces.selector} - {NAME_LABEL}
    is_guarded = f"(key in {cel(sorted(selected))} || key.startsWith({cel(_POD_SECURITY)}))"
    variables = {
        "now": "dyn(object).metadata.?labels.orValue({})",
        "was": "oldObject == null ? {} : dyn(oldObject).metadata.?labels.orValue({})",
    }
    is_unchanged = "variables.now[?key] == variables.was[?key]"
    check = " && ".join(f"variables.{labels}.all(key, !{is_guarded} || {is_unchanged})" for labels in variables)
    refusal = "an adopted operator may not change a label that a scope selects, or a Pod Security label"
    rules = admission_rules(["namespaces"], ["CREATE", "UPDATE"], ["status", "finalize"], scope="Cluster")
    spec = _spec(accounts, rules, [_validation(check, refusal, route)])
    spec["variables"] = [{"name": name, "expression": text} for name, text in variables.items()]
    return _enforced("nsgate-adopted-labels", spec)


def _ownership_policy(name: str, adoption: Adoption) -> list[Json]:
    """An adopted account writes only its own CRDs, APIServices, ClusterRoles and ClusterRoleBindings."""
    held: dict[str, routes.Route] = {}
    for route in adoption.closed_routes:
        if route.closure is routes.Closure.OWN_NAMES:
            held |= {resource: route for resource in route.resources if resource in routes.NAMED_BY_POLICY}
    if not held:
        return []
    validations = []
    for resource, route in held.items():
        is_other_resource = f"{REQUESTED} != {cel(resource)}"
        is_own = f"dyn(object == null ? oldObject : object).metadata.name in {cel(adoption.owned.get(resource, ()))}"
        refusal = f"an adopted operator may write only the {resource} in its own manifests"
        validations.append(_validation(f"{is_other_resource} || {is_own}", refusal, route))
        if resource == routes.CLUSTER_ROLE_BINDINGS:
            refusal = "an adopted operator may bind a ClusterRole only to its own accounts"
            check = f"{is_other_resource} || object == null || {_adds_no_stranger(adoption)}"
            validations.append(_validation(check, refusal, route))
        if resource == routes.CLUSTER_ROLES:
            refusal = "an adopted operator may not pass on a right that only a policy holds"
            check = f"{is_other_resource} || object == null || {_passes_on_no_held_right()}"
            validations.append(_validation(check, refusal, route))
    rules = admission_rules(held, ["CREATE", "UPDATE", "DELETE"], scope="Cluster")
    return _enforced(name, _spec(list(adoption.accounts), rules, validations))


def _adds_no_stranger(adoption: Adoption) -> str:
    """CEL for a binding that gains no subject but the adoption's accounts. No policy would hold any other."""
    account = "subject.?namespace.orValue('') + '/' + subject.name"
    is_adopted = f"subject.kind == 'ServiceAccount' && {account} in {cel(adoption.accounts)}"
    was_bound = "oldObject != null && subject in dyn(oldObject).?subjects.orValue([])"
    return f"dyn(object).?subjects.orValue([]).all(subject, ({is_adopted}) || ({was_bound}))"


def _passes_on_no_held_right() -> str:
    """CEL for a ClusterRole that writes no resource which the policies hold, or keeps its rules and its labels.

    Others may be bound to the role, or to one that aggregates it by its labels.
    """
    plurals = [resource.partition(".")[0] for resource in routes.NAMED_BY_POLICY]
    held = cel([*routes.NAMESPACE_LABELS.resources, *plurals])
    is_on_held = f"rule.?resources.orValue([]).exists(name, name in {held} || name.startsWith('*'))"
    writes = f"rule.verbs.exists(verb, !(verb in {cel(routes.READS)}))"
    has_none = f"!dyn(object).?rules.orValue([]).exists(rule, {is_on_held} && {writes})"
    same_rules = "dyn(object).?rules.orValue([]) == dyn(oldObject).?rules.orValue([])"
    same_labels = "dyn(object).metadata.?labels.orValue({}) == dyn(oldObject).metadata.?labels.orValue({})"
    return f"{has_none} || (oldObject != null && {same_rules} && {same_labels})"


def _validation(check: str, refusal: str, route: routes.Route) -> Json:
    message = f"{refusal}; `nsgate adopt --keep-route {route.name}` allows it"
    return {"expression": check, "message": message, "reason": "Forbidden"}


def _spec(accounts: list[str], rules: list[Json], validations: list[Json]) -> Json:
    usernames = sorted(set(map(install.account_username, accounts)))
    return {
        "failurePolicy": "Fail",
        "matchConstraints": {"matchPolicy": "Exact", "resourceRules": rules},
        "matchConditions": [{"name": "adopted", "expression": f"request.userInfo.username in {cel(usernames)}"}],
        "validations": validations,
    }


def _enforced(name: str, spec: Json) -> list[Json]:
    """A policy, and the binding that enforces it."""
    binding = {"policyName": name, "validationActions": ["Deny"]}
    return [
        manifest(ADMISSION, "ValidatingAdmissionPolicy", name, spec=spec),
        manifest(ADMISSION, "ValidatingAdmissionPolicyBinding", name, spec=binding),
    ]
