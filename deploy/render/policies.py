"""Renders the ValidatingAdmissionPolicies that limit writes further than RBAC can.

Most of them limit nsgate's own processes, so that a compromised process can do little more than its job. For example,
the keeper process may change only a scope's label (tag) on others' objects, and write only the config's RoleBindings
(grants). One policy keeps tenants from removing a grant. `confinement.py` adds the policies for adopted operators.
"""

from nsgate.core.base.yamlio import Json
from nsgate.core.kube.kinds import LEASES, ROLE_BINDINGS
from nsgate.core.kube.selector import Term
from nsgate.core.model import install
from nsgate.core.model.config import Config
from nsgate.core.model.grants import RBAC, wanted_bindings
from nsgate.core.model.membership import cel, cel_label, compile_cel
from nsgate.core.model.scope import Scope
from nsgate.deploy.render.confinement import confinement_policies
from nsgate.deploy.render.objects import admission_rules
from nsgate.deploy.render.policy_objects import REQUESTED_RESOURCE, policy_and_binding, policy_spec, validation

_SCOPES_PER_EXPRESSION = 25  # one CEL expression may have at most 100,000 characters


def validating_policies(config: Config, system_ns: str) -> list[Json]:
    return [
        *_keeper_changes_only_tags(config, system_ns),
        *_keeper_binds_only_grants(config, system_ns),
        *_tenants_leave_grants_alone(config, system_ns),
        *_keeper_makes_only_plain_secrets(system_ns),
        *_decorator_leaves_membership_alone(config, system_ns),
        *_proxy_deletes_only_shard_leases(config, system_ns),
        *confinement_policies(config),
    ]


def _keeper_changes_only_tags(config: Config, system_ns: str) -> list[Json]:
    """The keeper may patch every object of a tagged kind. This policy limits those patches to the tag."""
    if not config.tagging:
        return []
    tags_by_resource = {}
    for resource, scopes in config.tagging.items():
        tags_by_resource[resource] = {scope.tag.key: scope.tag.value for scope in scopes}
    variables = {
        "tags": f"{cel(tags_by_resource)}[{REQUESTED_RESOURCE}]",
        "now": "dyn(object).metadata.?labels.orValue({})",
        "was": "dyn(oldObject).metadata.?labels.orValue({})",
    }
    same_body = _is_unchanged("", apart_from=["metadata"])
    same_metadata = _is_unchanged(".metadata", apart_from=["labels", "managedFields"])
    removes_only_tags = "variables.was.all(k, k in variables.now || k in variables.tags)"
    sets_only_tags = (
        "variables.now.all(k, (k in variables.was && variables.was[k] == variables.now[k]) || "
        "(k in variables.tags && variables.tags[k] == variables.now[k]))"
    )
    validations = [
        validation(
            f"{same_body} && {same_metadata}",
            "nsgate's keeper may change only a tag, and this write, as mutated, changes more",
        ),
        validation(
            f"{removes_only_tags} && {sets_only_tags}",
            "nsgate's keeper may change no label but a tag, and this write, as mutated, changes another",
        ),
    ]
    conditions = {"keeper": f"{_is_sent_by('keeper', system_ns)} && !({_is_keepers_own_object(config, system_ns)})"}
    spec = policy_spec(admission_rules(config.tagging, ["UPDATE"]), conditions, validations, variables)
    return policy_and_binding("nsgate-keeper-tags", spec)


def _is_keepers_own_object(config: Config, system_ns: str) -> str:
    """Returns CEL for a request about an object that the keeper writes in full, although its kind may be tagged."""
    own_objects = [f"configmaps/{install.STATUS_MAP}"]
    own_objects += [f"secrets/{name}" for name in install.CERTIFICATE_SECRETS]
    own_objects.append(f"{LEASES.resource}/{install.process_name('keeper')}")
    target = f"{REQUESTED_RESOURCE} + '/' + request.name"
    expression = f"request.namespace == {cel(system_ns)} && {target} in {cel(own_objects)}"
    if config.viewer_namespaces:
        ca_map = cel(f"configmaps/{install.CA_MAP}")
        expression += f" || request.namespace in {cel(config.viewer_namespaces)} && {target} == {ca_map}"
    return expression


def _is_unchanged(field: str, apart_from: list[str]) -> str:
    """Returns CEL that compares a mapping in the old object and in the new, key by key, except for some keys."""
    new = f"dyn(object){field}"
    old = f"dyn(oldObject){field}"
    adds_or_changes_none = f"{new}.all(k, k in {cel(apart_from)} || (k in {old} && {new}[k] == {old}[k]))"
    removes_none = f"{old}.all(k, k in {cel(apart_from)} || k in {new})"
    return f"{adds_or_changes_none} && {removes_none}"


def _keeper_binds_only_grants(config: Config, system_ns: str) -> list[Json]:
    """RBAC's `bind` limits neither the subject nor the namespace. This policy limits both to what the config says."""
    subjects = "object.?subjects.orValue([]).map(s, s.kind + '/' + s.?namespace.orValue('') + '/' + s.name)"
    variables = {
        "name": "(object == null ? oldObject : object).metadata.name",
        "bound": f"[object.roleRef.kind + '/' + object.roleRef.name] + {subjects}",
    }
    # One expression in each of these lists must be true. Those listed here allow a write that grants nothing new.
    has_right_content = [
        "object == null",
        "(oldObject != null && object.?subjects.orValue([]) == oldObject.?subjects.orValue([]))",
    ]
    has_right_namespace = ["request.operation != 'CREATE'"]
    granting = _scopes_with_grants(config, system_ns)
    for start in range(0, len(granting), _SCOPES_PER_EXPRESSION):
        scopes = granting[start : start + _SCOPES_PER_EXPRESSION]
        variables[f"wanted{start}"] = cel(_contents_of_grants(scopes, system_ns))
        variables[f"admitted{start}"] = " || ".join(
            _is_grant_in_eligible_namespace(scope, system_ns) for scope in scopes
        )
        wanted = f"variables.wanted{start}"
        has_right_content.append(f"(variables.name in {wanted} && {wanted}[variables.name] == variables.bound)")
        has_right_namespace.append(f"variables.admitted{start}")

    validations = [
        validation(
            f"variables.name.startsWith({cel(install.GRANT_PREFIX)})",
            "nsgate's keeper may touch only its own RoleBindings",
        ),
        validation(
            " || ".join(has_right_content),
            "nsgate's keeper may bind only the roles and subjects in its rendered config",
        ),
        validation(
            " || ".join(has_right_namespace),
            "nsgate's keeper may grant only in a namespace that the scope's selector and names admit",
        ),
    ]
    rules = admission_rules([ROLE_BINDINGS.resource], ["CREATE", "UPDATE", "DELETE"])
    spec = policy_spec(rules, {"keeper": _is_sent_by("keeper", system_ns)}, validations, variables)
    return policy_and_binding("nsgate-keeper-grants", spec)


def _scopes_with_grants(config: Config, system_ns: str) -> list[Scope]:
    return [scope for scope in config.scopes if wanted_bindings(scope, system_ns)]


def _contents_of_grants(scopes: list[Scope], system_ns: str) -> dict[str, list[str]]:
    """Returns each grant's role and subjects by the grant's name, in the form of the policy's variable `bound`."""
    contents = {}
    for scope in scopes:
        for grant in wanted_bindings(scope, system_ns):
            subjects = [f"ServiceAccount/{account}" for account in grant.accounts]
            contents[grant.name] = [f"ClusterRole/{grant.role}", *subjects]
    return contents


def _is_grant_in_eligible_namespace(scope: Scope, system_ns: str) -> str:
    """Returns CEL for one of a scope's grants, in a namespace that the config allows to be a member."""
    names = [grant.name for grant in wanted_bindings(scope, system_ns)]
    is_eligible = compile_cel(scope, system_ns, "namespaceObject", named=bool(scope.namespaces.from_config_map))
    return f"(variables.name in {cel(names)} && {is_eligible})"


def _tenants_leave_grants_alone(config: Config, system_ns: str) -> list[Json]:
    """Returns the policy that stops tenants from changing or deleting a grant.

    An operator's lists fail if one member lacks its grant. So one tenant could otherwise stop the operator for all.
    """
    scope_names = tuple(scope.name for scope in _scopes_with_grants(config, system_ns))
    if not scope_names:
        return []
    scope_name = f"{cel_label('oldObject', install.GRANT_LABEL)}.orValue('')"
    name_start = f"{cel(install.GRANT_PREFIX)} + {scope_name} + ':' + oldObject.roleRef.name"
    granted_in = f"{cel_label('oldObject', install.GRANTED_IN_LABEL)}.orValue(request.namespace)"
    conditions = {
        "not-the-keeper": f"request.userInfo.username != {cel(install.username('keeper', system_ns))}",
        "a-grant": f"oldObject.metadata.name.startsWith({name_start})",
        "not-a-copy": f"{granted_in} == request.namespace",
    }
    in_all_namespaces = f"authorizer.group({cel(RBAC)}).resource({cel(ROLE_BINDINGS.plural)})"
    may_delete = f"has(namespaceObject.metadata.deletionTimestamp) || {in_all_namespaces}.check('delete').allowed()"
    may_change = f"{in_all_namespaces}.check('patch').allowed() || {in_all_namespaces}.check('update').allowed()"
    message = (
        "this RoleBinding is a grant, which nsgate keeps for an operator that serves the namespace; "
        "to remove it, opt the namespace out, or ask someone who manages RoleBindings in all namespaces"
    )
    validations = [
        validation(f"request.operation != 'DELETE' || {may_delete}", message),
        validation(f"request.operation != 'UPDATE' || {may_change}", message),
    ]
    spec = policy_spec(admission_rules([ROLE_BINDINGS.resource], ["UPDATE", "DELETE"]), conditions, validations)
    has_grant_label = Term(install.GRANT_LABEL, "In", scope_names)
    spec["matchConstraints"]["objectSelector"] = {"matchExpressions": [has_grant_label.expression()]}
    return policy_and_binding("nsgate-grants", spec)


def _keeper_makes_only_plain_secrets(system_ns: str) -> list[Json]:
    """Returns the policy that lets the keeper create only Opaque Secrets.

    Kubernetes fills a Secret of the type service-account-token with the token of any ServiceAccount that it names.
    """
    is_plain = validation("object.type == 'Opaque'", "nsgate's keeper makes Opaque Secrets")
    rules = admission_rules(["secrets"], ["CREATE"])
    spec = policy_spec(rules, {"keeper": _is_sent_by("keeper", system_ns)}, [is_plain])
    return policy_and_binding("nsgate-keeper-secret", spec)


def _decorator_leaves_membership_alone(config: Config, system_ns: str) -> list[Json]:
    """Returns the policy that stops the decorator from changing a Namespace label that a scope selects.

    The decorator may patch a Namespace that it decorates, so a hook could otherwise opt the namespace in to any scope.
    """
    keys = config.selected_keys
    if not keys or not config.decorators:
        return []
    comparisons = [f"{cel_label('object', key)} == {cel_label('oldObject', key)}" for key in sorted(keys)]
    keeps_labels = validation(
        " && ".join(comparisons), "nsgate's decorator may not change a label that a scope selects"
    )
    rules = admission_rules(["namespaces"], ["UPDATE"], scope="Cluster")
    spec = policy_spec(rules, {"decorator": _is_sent_by("decorator", system_ns)}, [keeps_labels])
    return policy_and_binding("nsgate-decorator-membership", spec)


def _proxy_deletes_only_shard_leases(config: Config, system_ns: str) -> list[Json]:
    """The proxy may delete Leases in every namespace. This policy limits that to the Leases of sharded operators."""
    if not config.shard_maps("proxy"):
        return []
    has_shard_label = f"{cel_label('oldObject', install.SHARD_LABEL)}.hasValue()"
    is_shard_lease = validation(has_shard_label, "nsgate's proxy deletes only replicas' Leases")
    rules = admission_rules([LEASES.resource], ["DELETE"])
    spec = policy_spec(rules, {"proxy": _is_sent_by("proxy", system_ns)}, [is_shard_lease])
    return policy_and_binding("nsgate-proxy-leases", spec)


def _is_sent_by(process: str, system_ns: str) -> str:
    """Returns CEL for a request from one of nsgate's processes."""
    return f"request.userInfo.username == {cel(install.username(process, system_ns))}"
