"""Builds ValidatingAdmissionPolicies and their bindings, for `policies.py` and `confinement.py`."""

from nsgate.core.base.yamlio import Json
from nsgate.deploy.render.objects import ADMISSION, manifest, named_expressions

# CEL for the resource of an admission request, as plural.group.
REQUESTED_RESOURCE = "request.resource.resource + (request.resource.group == '' ? '' : '.' + request.resource.group)"


def validation(expression: str, message: str) -> Json:
    """Returns a check that refuses a request with 403 and the message, unless the expression is true."""
    return {"expression": expression, "message": message, "reason": "Forbidden"}


def policy_spec(
    rules: list[Json], conditions: dict[str, str], validations: list[Json], variables: dict[str, str] | None = None
) -> Json:
    """Returns the spec of a policy that fails closed. It checks requests that match a rule and all conditions."""
    spec = {
        "failurePolicy": "Fail",
        "matchConstraints": {"matchPolicy": "Exact", "resourceRules": rules},
        "matchConditions": named_expressions(conditions),
        "validations": validations,
    }
    if variables:
        spec["variables"] = named_expressions(variables)
    return spec


def policy_and_binding(name: str, spec: Json) -> list[Json]:
    """Returns a policy, and the binding that enforces it."""
    binding = {"policyName": name, "validationActions": ["Deny"]}
    return [
        manifest(ADMISSION, "ValidatingAdmissionPolicy", name, spec=spec),
        manifest(ADMISSION, "ValidatingAdmissionPolicyBinding", name, spec=binding),
    ]
