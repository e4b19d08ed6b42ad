"""Renders the ValidatingAdmissionPolicies that close the routes which RBAC cannot close for an adopted operator.

A route is a right that leads out of a scope; core/model/routes.py lists them. `adopt` stores the operator's accounts
and objects in the scope, and these policies are rendered from that record. They judge only those accounts' requests.
"""

from collections.abc import Iterable

from nsgate.core.base.yamlio import Json
from nsgate.core.kube import resources
from nsgate.core.model import install, routes
from nsgate.core.model.adoptions import Adoption
from nsgate.core.model.config import Config
from nsgate.core.model.grants import RBAC
from nsgate.core.model.membership import NAME_LABEL, cel
from nsgate.core.model.routes import Closure, Route
from nsgate.deploy.render.objects import admission_rules
from nsgate.deploy.render.policy_objects import REQUESTED_RESOURCE, policy_and_binding, policy_spec, validation

_POD_SECURITY = "pod-security.kubernetes.io/"
# CEL for the subjects of a binding, and for whether the binding had one `subject` before this request.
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
    """Returns the policy that stops adopted accounts from changing a label that a scope selects, or a Pod Security one.

    It also covers accounts with no cluster-wide right to Namespaces, because a wildcard in a grant's role lets an
    account write the Namespace in which the role is bound.
    """
    accounts: list[str] = []
    for scope in config.scopes:
        for adoption in scope.adopted:
            if routes.NAMESPACE_LABELS in adoption.closed_routes:
                accounts += adoption.accounts
    if not accounts:
        return []
    guarded_keys = sorted(config.selected_keys - {NAME_LABEL})
    is_guarded = f"(key in {cel(guarded_keys)} || key.startsWith({cel(_POD_SECURITY)}))"
    variables = {
        "now": "dyn(object).metadata.?labels.orValue({})",
        "was": "oldObject == null ? {} : dyn(oldObject).metadata.?labels.orValue({})",
    }
    is_allowed = f"!{is_guarded} || variables.now[?key] == variables.was[?key]"
    check = f"variables.now.all(key, {is_allowed}) && variables.was.all(key, {is_allowed})"
    refusal = "an adopted operator may not change a label that a scope selects, or a Pod Security label"
    validations = [_route_validation(routes.NAMESPACE_LABELS, check, refusal)]
    rules = admission_rules(["namespaces"], ["CREATE", "UPDATE"], ["status", "finalize"], scope="Cluster")
    return policy_and_binding("nsgate-adopted-labels", policy_spec(rules, _sent_by(accounts), validations, variables))


def _ownership_policy(name: str, adoption: Adoption) -> list[Json]:
    """Returns the policy that lets adopted accounts write only their own CRDs, APIServices and cluster-wide RBAC."""
    routes_by_resource = {}
    for route in adoption.closed_routes:
        for resource in route.resources:
            if route.closure is Closure.OWN_NAMES and resource in routes.NAMED_BY_POLICY:
                routes_by_resource[resource] = route
    if not routes_by_resource:
        return []
    validations = []
    for resource, route in routes_by_resource.items():
        is_other_resource = f"{REQUESTED_RESOURCE} != {cel(resource)}"
        own_names = adoption.owned.get(resource, ())
        is_own = f"dyn(object == null ? oldObject : object).metadata.name in {cel(own_names)}"
        refusal = f"an adopted operator may write only the {resource} in its own manifests"
        validations.append(_route_validation(route, f"{is_other_resource} || {is_own}", refusal))
        if resource == routes.CLUSTER_ROLE_BINDINGS:
            refusal = "an adopted operator may bind a ClusterRole only to its own accounts"
            check = f"{is_other_resource} || object == null || {_adds_only_adopted_subjects(adoption)}"
            validations.append(_route_validation(route, check, refusal))
        if resource == routes.CLUSTER_ROLES:
            refusal = "an adopted operator may not pass on a right that only an admission policy restricts"
            check = f"{is_other_resource} || object == null || {_gives_no_limited_write()}"
            validations.append(_route_validation(route, check, refusal))
    rules = admission_rules(routes_by_resource, ["CREATE", "UPDATE", "DELETE"], scope="Cluster")
    return policy_and_binding(name, policy_spec(rules, _sent_by(adoption.accounts), validations))


def _delegation_policies(name: str, adoption: Adoption) -> list[Json]:
    """Returns the policies that stop adopted accounts from passing on a closed route by a Role or a RoleBinding.

    The account that received such a right would be limited by no policy.
    """
    closed = [route for route in adoption.closed_routes if route in routes.WITHIN_A_NAMESPACE]
    if not adoption.guard_bindings or not closed:
        return []
    return [
        *_role_policy(f"{name}.roles", adoption, closed),
        *_binding_policy(f"{name}.bound-roles", adoption, closed, "Role"),
        *_binding_policy(f"{name}.bound-cluster-roles", adoption, closed, "ClusterRole"),
    ]


def _role_policy(name: str, adoption: Adoption, closed: list[Route]) -> list[Json]:
    """Returns the policy that refuses a Role which opens a closed route, unless the write leaves its rules alone."""
    validations = []
    for route in closed:
        check = f"!{_opens('object', route)} || (oldObject != null && {_keeps_its_rules()})"
        refusal = f"an adopted operator may not write a Role by which its holder can {route.effect}"
        validations.append(_route_validation(route, check, refusal))
    rules = admission_rules([routes.ROLES], ["CREATE", "UPDATE"])
    return policy_and_binding(name, policy_spec(rules, _sent_by(adoption.accounts), validations))


def _binding_policy(name: str, adoption: Adoption, closed: list[Route], role_kind: str) -> list[Json]:
    """Returns the policy that refuses a RoleBinding to a Role or ClusterRole (`role_kind`) which opens a closed route.

    A RoleBinding shows only its role's name. So every role of that kind is a parameter of the policy, and a condition
    picks the role that is named. The API server takes the Roles from the namespace of the request.
    """
    validations = []
    for route in closed:
        if route.closure is Closure.POLICY:
            # The operator's own accounts may have this right, since a policy limits what they do with it.
            is_harmless = _adds_only_adopted_subjects(adoption)
            receiver = "another account"
        else:
            is_harmless = f"{_SUBJECTS}.all(subject, {_WAS_BOUND})"
            receiver = "an account"
        refusal = f"an adopted operator may not bind a role by which {receiver} can {route.effect}"
        validations.append(_route_validation(route, f"!{_opens('params', route)} || {is_harmless}", refusal))
    conditions = _sent_by(adoption.accounts)
    conditions["bound"] = f"object.roleRef.kind == {cel(role_kind)} && object.roleRef.name == params.metadata.name"
    spec = policy_spec(admission_rules([routes.ROLE_BINDINGS], ["CREATE", "UPDATE"]), conditions, validations)
    spec["paramKind"] = {"apiVersion": f"{RBAC}/v1", "kind": role_kind}
    policy, binding = policy_and_binding(name, spec)
    binding["spec"]["paramRef"] = {"selector": {}, "parameterNotFoundAction": "Allow"}
    return [policy, binding]


def _sent_by(accounts: Iterable[str]) -> dict[str, str]:
    """Returns the match conditions for a request from any of these accounts."""
    usernames = sorted({install.account_username(account) for account in accounts})
    return {"adopted": f"request.userInfo.username in {cel(usernames)}"}


def _route_validation(route: Route, check: str, refusal: str) -> Json:
    """Returns a validation that closes a route. Its message names the flag that would keep the route open."""
    return validation(check, f"{refusal}; `nsgate adopt --keep-route {route.name}` allows it")


def _adds_only_adopted_subjects(adoption: Adoption) -> str:
    """Returns CEL for a binding whose new subjects are all adopted accounts, which the policies limit."""
    namespace = "subject.?namespace.orValue(dyn(object).metadata.?namespace.orValue(''))"
    is_adopted = f"subject.kind == 'ServiceAccount' && {namespace} + '/' + subject.name in {cel(adoption.accounts)}"
    return f"{_SUBJECTS}.all(subject, ({is_adopted}) || {_WAS_BOUND})"


def _gives_no_limited_write() -> str:
    """Returns CEL for a ClusterRole that gives no write that these policies limit, or keeps its rules and labels.

    Accounts that no policy limits may be bound to the role, or to a role that aggregates it by its labels.
    """
    limited_resources = (*routes.NAMESPACE_LABELS.resources, *routes.NAMED_BY_POLICY)
    writes_limited = _gives("object", limited_resources, routes.WRITES)
    same_labels = "dyn(object).metadata.?labels.orValue({}) == dyn(oldObject).metadata.?labels.orValue({})"
    return f"!{writes_limited} || (oldObject != null && {_keeps_its_rules()} && {same_labels})"


def _opens(role: str, route: Route) -> str:
    """Returns CEL for a role that would open the route if a RoleBinding bound it. `role` is a CEL variable."""
    verbs = [verb for verb in route.verbs if verb != "create"]  # no RoleBinding lets anyone create a Namespace
    return _gives(role, route.resources, verbs)


def _gives(role: str, targets: Iterable[str], verbs: Iterable[str]) -> str:
    """Returns CEL for a role that gives any of the verbs on any of the targets. `role` is a CEL variable."""
    patterns_by_group: dict[str, set[str]] = {}
    for target in targets:
        name, slash, subresource = target.partition("/")
        plural, group = resources.split(name)
        patterns = patterns_by_group.setdefault(group, set())
        patterns.update(("*", plural + slash + subresource, "*" + slash + subresource))
    alternatives = []
    for group, patterns in patterns_by_group.items():
        has_group = _rule_lists("apiGroups", ["*", group])
        has_resource = _rule_lists("resources", sorted(patterns))
        alternatives.append(f"({has_group} && {has_resource})")
    has_verb = _rule_lists("verbs", ["*", *verbs])
    has_target = " || ".join(alternatives)
    return f"{_rules_of(role)}.exists(rule, {has_verb} && ({has_target}))"


def _rule_lists(field: str, values: list[str]) -> str:
    """Returns CEL for a `rule` that has any of the values in one of its lists."""
    return f"rule.?{field}.orValue([]).exists(value, value in {cel(values)})"


def _rules_of(role: str) -> str:
    """Returns CEL for a role's rules. The API server shows a role that has none with a null."""
    return f"(dyn({role}).?rules.orValue(null) == null ? [] : dyn({role}).rules)"


def _keeps_its_rules() -> str:
    return f"{_rules_of('object')} == {_rules_of('oldObject')}"
