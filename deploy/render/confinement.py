"""The ValidatingAdmissionPolicies that close the routes which RBAC cannot close for an adopted account."""

from collections.abc import Iterable

from nsgate.core.base.yamlio import Json
from nsgate.core.kube import resources
from nsgate.core.model import install, routes
from nsgate.core.model.adoptions import Adoption
from nsgate.core.model.config import Config
from nsgate.core.model.grants import RBAC
from nsgate.core.model.membership import NAME_LABEL, cel
from nsgate.deploy.render.objects import ADMISSION, REQUESTED, admission_rules, manifest

_POD_SECURITY = "pod-security.kubernetes.io/"
_SUBJECTS = "dyn(object).?subjects.orValue([])"
_WAS_BOUND = "(oldObject != null && subject in dyn(oldObject).?subjects.orValue([]))"


def confinement_policies(config: Config) -> list[Json]:
    objects = _label_policy(config)
    for scope in config.scopes:
        for number, adoption in enumerate(scope.adopted, 1):
            name = f"nsgate-adopted.{scope.name}.{number}"
            objects += _ownership_policy(name, adoption)
            objects += _delegation_policies(name, adoption)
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


def _delegation_policies(name: str, adoption: Adoption) -> list[Json]:
    """An adopted account hands no closed route on within a namespace, where no policy would hold the receiver."""
    closed = [route for route in adoption.closed_routes if route in routes.WITHIN_A_NAMESPACE]
    if not adoption.guard_bindings or not closed:
        return []
    validations = []
    for route in closed:
        check = f"!{_opens('object', route)} || (oldObject != null && {_keeps_its_rules()})"
        refusal = f"an adopted operator may not write a Role by which its holder can {route.effect}"
        validations.append(_validation(check, refusal, route))
    rules = admission_rules([routes.ROLES], ["CREATE", "UPDATE"])
    objects = _enforced(f"{name}.roles", _spec(list(adoption.accounts), rules, validations))
    objects += _binding_policy(f"{name}.bound-roles", adoption, closed, "Role")
    objects += _binding_policy(f"{name}.bound-cluster-roles", adoption, closed, "ClusterRole")
    return objects


def _binding_policy(name: str, adoption: Adoption, closed: list[routes.Route], role_kind: str) -> list[Json]:
    """A RoleBinding shows only its role's name, so each role of the kind is a parameter, and the named one is judged.

    The API server takes the Roles from the namespace of the request.
    """
    validations = []
    for route in closed:
        if route.closure is routes.Closure.POLICY:
            is_harmless, receiver = _adds_no_stranger(adoption), "another account"
        else:
            is_harmless, receiver = f"{_SUBJECTS}.all(subject, {_WAS_BOUND})", "an account"
        refusal = f"an adopted operator may not bind a role by which {receiver} can {route.effect}"
        validations.append(_validation(f"!{_opens('params', route)} || {is_harmless}", refusal, route))
    spec = _spec(list(adoption.accounts), admission_rules([routes.ROLE_BINDINGS], ["CREATE", "UPDATE"]), validations)
    spec["paramKind"] = {"apiVersion": f"{RBAC}/v1", "kind": role_kind}
    is_bound = f"object.roleRef.kind == {cel(role_kind)} && object.roleRef.name == params.metadata.name"
    spec["matchConditions"].append({"name": "bound", "expression": is_bound})
    policy, binding = _enforced(name, spec)
    binding["spec"]["paramRef"] = {"selector": {}, "parameterNotFoundAction": "Allow"}
    return [policy, binding]


def _adds_no_stranger(adoption: Adoption) -> str:
    """CEL for a binding that gains no subject but the adoption's accounts. No policy would hold any other."""
    namespace = "subject.?namespace.orValue(dyn(object).metadata.?namespace.orValue(''))"
    is_adopted = f"subject.kind == 'ServiceAccount' && {namespace} + '/' + subject.name in {cel(adoption.accounts)}"
    return f"{_SUBJECTS}.all(subject, ({is_adopted}) || {_WAS_BOUND})"


def _passes_on_no_held_right() -> str:
    """CEL for a ClusterRole that writes no resource which the policies hold, or keeps its rules and its labels.

    Others may be bound to the role, or to one that aggregates it by its labels.
    """
    writes_held = _gives("object", (*routes.NAMESPACE_LABELS.resources, *routes.NAMED_BY_POLICY), routes.WRITES)
    same_labels = "dyn(object).metadata.?labels.orValue({}) == dyn(oldObject).metadata.?labels.orValue({})"
    return f"!{writes_held} || (oldObject != null && {_keeps_its_rules()} && {same_labels})"


def _opens(role: str, route: routes.Route) -> str:
    """CEL for a role that opens a route where a RoleBinding binds it. No RoleBinding lets anyone create a Namespace."""
    return _gives(role, route.resources, [verb for verb in route.verbs if verb != "create"])


def _gives(role: str, targets: Iterable[str], verbs: Iterable[str]) -> str:
    """CEL for a role that gives any of the verbs on any of the resources. `role` is the variable that holds it."""
    patterns_by_group: dict[str, set[str]] = {}
    for target in targets:
        name, slash, subresource = target.partition("/")
        plural, group = resources.split(name)
        patterns = patterns_by_group.setdefault(group, set())
        patterns.update(("*", plural + slash + subresource, "*" + slash + subresource))
    covers = [
        f"({_lists('apiGroups', ['*', group])} && {_lists('resources', sorted(patterns))})"
        for group, patterns in patterns_by_group.items()
    ]
    return f"{_rules_of(role)}.exists(rule, {_lists('verbs', ['*', *verbs])} && ({' || '.join(covers)}))"


def _lists(field: str, values: list[str]) -> str:
    """CEL for a rule that has any of the values in one of its lists."""
    return f"rule.?{field}.orValue([]).exists(value, value in {cel(values)})"


def _rules_of(role: str) -> str:
    """CEL for a role's rules. The API server shows a role that has none with a null."""
    return f"(dyn({role}).?rules.orValue(null) == null ? [] : dyn({role}).rules)"


def _keeps_its_rules() -> str:
    return f"{_rules_of('object')} == {_rules_of('oldObject')}"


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
