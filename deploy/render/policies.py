"""ValidatingAdmissionPolicies that narrow writes further than RBAC can: nsgate's own, and tenants' to its grants."""

from nsgate.core.base.yamlio import Json
from nsgate.core.kube.kinds import LEASES, ROLE_BINDINGS
from nsgate.core.kube.selector import Term
from nsgate.core.model import install
from nsgate.core.model.config import Config
from nsgate.core.model.grants import RBAC, wanted_bindings
from nsgate.core.model.membership import cel, cel_label, compile_cel
from nsgate.deploy.render.confinement import confinement_policies
from nsgate.deploy.render.objects import ADMISSION, REQUESTED, admission_rules, manifest

_SCOPES_PER_EXPRESSION = 25  # CEL takes 100,000 characters in one


def policies(config: Config, system_ns: str) -> list[Json]:
    return [
        *_tags_only(config, system_ns),
        *_own_bindings_only(config, system_ns),
        *_grants_untouched(config, system_ns),
        *_plain_secret_only(system_ns),
        *_membership_untouched(config, system_ns),
        *_shard_leases_only(config, system_ns),
        *confinement_policies(config),
    ]


def _tags_only(config: Config, system_ns: str) -> list[Json]:
    if not config.tagging:
        return []
    tags = {name: {each.tag.key: each.tag.value for each in scopes} for name, scopes in config.tagging.items()}
    own = [
        f"configmaps/{install.STATUS_MAP}",
        *(f"secrets/{name}" for name in install.CERTIFICATE_SECRETS),
        f"{LEASES.resource}/{install.process_name('keeper')}",
    ]
    target = f"{REQUESTED} + '/' + request.name"
    spared = f"request.namespace == {cel(system_ns)} && {target} in {cel(own)}"
    if config.viewer_namespaces:
        published = cel(f"configmaps/{install.CA_MAP}")
        spared += f" || request.namespace in {cel(config.viewer_namespaces)} && {target} == {published}"
    return _policy(
        "tags",
        system_ns,
        admission_rules(config.tagging, ["UPDATE"]),
        condition=f"!({spared})",
        variables={
            "tags": f"{cel(tags)}[{REQUESTED}]",
            "now": "dyn(object).metadata.?labels.orValue({})",
            "was": "dyn(oldObject).metadata.?labels.orValue({})",
        },
        checks={
            f"{_same('', ['metadata'])} && {_same('.metadata', ['labels', 'managedFields'])}": (
                "nsgate's keeper may change only a tag, and this write, as mutated, changes more"
            ),
            "variables.was.all(k, k in variables.now || k in variables.tags) && variables.now.all(k, "
            "(k in variables.was && variables.was[k] == variables.now[k]) || "
            "(k in variables.tags && variables.tags[k] == variables.now[k]))": (
                "nsgate's keeper may change no label but a tag, and this write, as mutated, changes another"
            ),
        },
    )


def _same(field: str, but: list[str]) -> str:
    new, old = f"dyn(object){field}", f"dyn(oldObject){field}"
    return (
        f"{new}.all(k, k in {cel(but)} || (k in {old} && {new}[k] == {old}[k])) && "
        f"{old}.all(k, k in {cel(but)} || k in {new})"
    )


def _own_bindings_only(config: Config, system_ns: str) -> list[Json]:
    variables = {"name": "(object == null ? oldObject : object).metadata.name"}
    subjects = "object.?subjects.orValue([]).map(s, s.kind + '/' + s.?namespace.orValue('') + '/' + s.name)"
    variables["bound"] = f"[object.roleRef.kind + '/' + object.roleRef.name] + {subjects}"
    rendered = [
        "object == null",
        "(oldObject != null && object.?subjects.orValue([]) == oldObject.?subjects.orValue([]))",
    ]
    admitted = ["request.operation != 'CREATE'"]
    granting = [(scope, bindings) for scope in config.scopes if (bindings := wanted_bindings(scope, system_ns))]
    for start in range(0, len(granting), _SCOPES_PER_EXPRESSION):
        wanted, places = {}, []
        for scope, bindings in granting[start : start + _SCOPES_PER_EXPRESSION]:
            for each in bindings:
                wanted[each.name] = [f"ClusterRole/{each.role}", *(f"ServiceAccount/{a}" for a in each.accounts)]
            eligible = compile_cel(scope, system_ns, "namespaceObject", named=bool(scope.namespaces.from_config_map))
            places.append(f"(variables.name in {cel([each.name for each in bindings])} && {eligible})")
        variables |= {f"wanted{start}": cel(wanted), f"admitted{start}": " || ".join(places)}
        known = f"variables.wanted{start}"
        rendered.append(f"(variables.name in {known} && {known}[variables.name] == variables.bound)")
        admitted.append(f"variables.admitted{start}")
    return _policy(
        "grants",
        system_ns,
        admission_rules([ROLE_BINDINGS.resource], ["CREATE", "UPDATE", "DELETE"]),
        variables=variables,
        checks={
            f"variables.name.startsWith({cel(install.GRANT_PREFIX)})": (
                "nsgate's keeper may touch only its own RoleBindings"
            ),
            " || ".join(rendered): "nsgate's keeper may bind only the roles and subjects in its rendered config",
            " || ".join(admitted): (
                "nsgate's keeper may grant only in a namespace that the scope's selector and names admit"
            ),
        },
    )


def _grants_untouched(config: Config, system_ns: str) -> list[Json]:
    """A member whose grant is gone fails the operator's lists, so one tenant could otherwise stop all the others."""
    granting = [scope.name for scope in config.scopes if wanted_bindings(scope, system_ns)]
    if not granting:
        return []
    scope_name = f"{cel_label('oldObject', install.GRANT_LABEL)}.orValue('')"
    name_start = f"{cel(install.GRANT_PREFIX)} + {scope_name} + ':' + oldObject.roleRef.name"
    origin = f"{cel_label('oldObject', install.GRANTED_IN_LABEL)}.orValue(request.namespace)"
    conditions = {
        "not-the-keeper": f"request.userInfo.username != {cel(install.username('keeper', system_ns))}",
        "a-grant": f"oldObject.metadata.name.startsWith({name_start})",
        "not-a-copy": f"{origin} == request.namespace",
    }
    everywhere = f"authorizer.group({cel(RBAC)}).resource({cel(ROLE_BINDINGS.plural)})"
    may_delete = f"has(namespaceObject.metadata.deletionTimestamp) || {everywhere}.check('delete').allowed()"
    may_change = f"{everywhere}.check('patch').allowed() || {everywhere}.check('update').allowed()"
    message = (
        "this RoleBinding is a grant, which nsgate keeps for an operator that serves the namespace; "
        "to remove it, opt the namespace out, or ask someone who manages RoleBindings in all namespaces"
    )
    checks = [f"request.operation != 'DELETE' || {may_delete}", f"request.operation != 'UPDATE' || {may_change}"]
    spec = {
        "failurePolicy": "Fail",
        "matchConstraints": {
            "matchPolicy": "Exact",
            "resourceRules": admission_rules([ROLE_BINDINGS.resource], ["UPDATE", "DELETE"]),
            "objectSelector": {"matchExpressions": [Term(install.GRANT_LABEL, "In", tuple(granting)).expression()]},
        },
        "matchConditions": [{"name": name, "expression": text} for name, text in conditions.items()],
        "validations": [{"expression": check, "message": message, "reason": "Forbidden"} for check in checks],
    }
    return _bound("nsgate-grants", spec)


def _plain_secret_only(system_ns: str) -> list[Json]:
    """Kubernetes fills a Secret of another type with the token of any ServiceAccount that it names."""
    rules = admission_rules(["secrets"], ["CREATE"])
    return _policy(
        "secret", system_ns, rules, checks={"object.type == 'Opaque'": "nsgate's keeper makes Opaque Secrets"}
    )


def _membership_untouched(config: Config, system_ns: str) -> list[Json]:
    keys = sorted({term.key for scope in config.scopes for term in scope.namespaces.selector})
    if not (keys and config.decorators):
        return []
    same = " && ".join(f"{cel_label('object', key)} == {cel_label('oldObject', key)}" for key in keys)
    rules = admission_rules(["namespaces"], ["UPDATE"], scope="Cluster")
    checks = {same: "nsgate's decorator may not change a label that a scope selects"}
    return _policy("membership", system_ns, rules, checks, process="decorator")


def _shard_leases_only(config: Config, system_ns: str) -> list[Json]:
    if not config.shard_maps("proxy"):
        return []
    checks = {
        f"{cel_label('oldObject', install.SHARD_LABEL)}.hasValue()": "nsgate's proxy deletes only replicas' Leases"
    }
    return _policy("leases", system_ns, admission_rules([LEASES.resource], ["DELETE"]), checks, process="proxy")


def _policy(
    subject: str,
    system_ns: str,
    rules: list[Json],
    checks: dict[str, str],
    variables: dict[str, str] | None = None,
    condition: str | None = None,
    process: str = "keeper",
) -> list[Json]:
    name = f"nsgate-{process}-{subject}"
    who = f"request.userInfo.username == {cel(install.username(process, system_ns))}"
    spec: Json = {
        "failurePolicy": "Fail",
        "matchConstraints": {"matchPolicy": "Exact", "resourceRules": rules},
        "matchConditions": [{"name": process, "expression": f"{who} && {condition}" if condition else who}],
        "validations": [{"expression": text, "message": says, "reason": "Forbidden"} for text, says in checks.items()],
    }
    if variables:
        spec["variables"] = [{"name": each, "expression": text} for each, text in variables.items()]
    return _bound(name, spec)


def _bound(name: str, spec: Json) -> list[Json]:
    """A policy, and the binding that enforces it."""
    binding = {"policyName": name, "validationActions": ["Deny"]}
    return [
        manifest(ADMISSION, "ValidatingAdmissionPolicy", name, spec=spec),
        manifest(ADMISSION, "ValidatingAdmissionPolicyBinding", name, spec=binding),
    ]
