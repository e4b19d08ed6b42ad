"""Renders the webhook's registrations: its MutatingWebhookConfiguration and its ValidatingWebhookConfiguration.

An entry is one item of a registration's `webhooks`. The entries from `tag_entries.py` keep each scope's label (tag)
right on objects. Further entries check changes to the config, who opts a namespace in to a restricted scope, and the
selectors of workloads. `nsgate status` compares the registrations in a cluster with `entries`.
"""

import base64

from nsgate.core.base.errors import Problem
from nsgate.core.base.yamlio import Json
from nsgate.core.kube.kinds import REGISTRATIONS
from nsgate.core.kube.selector import Term
from nsgate.core.model import install
from nsgate.core.model.config import Config
from nsgate.core.model.membership import NAME_LABEL, cel, opt_in_guard
from nsgate.core.model.needs import needs_webhook
from nsgate.core.model.scope import Scope
from nsgate.deploy.render.objects import admission_rules, applied_size, manifest, named_expressions
from nsgate.deploy.render.tag_entries import TagEntries, webhook_entry
from nsgate.webhook.decide import WORKLOAD_RESOURCES
from nsgate.webhook.review import WRITES

_MAX_PART_BYTES = 200 << 10  # kubectl copies an object into an annotation, which holds at most 256 KiB


def registrations(config: Config, system_ns: str, ca_bundle: bytes = b"") -> list[Json]:
    """Returns the registrations. A large one is split into several objects, so that `kubectl apply` works."""
    if not needs_webhook(config):
        return []
    objects = []
    for kind, kind_entries in zip(REGISTRATIONS, entries(config, system_ns), strict=True):
        if ca_bundle:
            for entry in kind_entries:
                entry["clientConfig"]["caBundle"] = base64.b64encode(ca_bundle).decode()
        parts = _cut_into_parts(kind_entries)
        if len(parts) > len(install.REGISTRATION_PARTS):
            raise Problem(
                f"the webhook entries need more than {len(install.REGISTRATION_PARTS)} registrations; "
                "merge scopes, or shorten their names and resources"
            )
        for name, part in zip(install.REGISTRATION_PARTS, parts, strict=False):
            objects.append(manifest(kind.api_version, kind.kind, name, webhooks=part))
    return objects


def _cut_into_parts(all_entries: list[Json]) -> list[list[Json]]:
    parts: list[list[Json]] = [[]]
    part_bytes = 0
    for entry in all_entries:
        entry_bytes = applied_size(entry)
        if parts[-1] and part_bytes + entry_bytes > _MAX_PART_BYTES:
            parts.append([])
            part_bytes = 0
        parts[-1].append(entry)
        part_bytes += entry_bytes
    return parts


def entries(config: Config, system_ns: str) -> tuple[list[Json], list[Json]]:
    """Returns the mutating entries, and the validating entries."""
    return _mutating_entries(config, system_ns), _validating_entries(config, system_ns)


def _mutating_entries(config: Config, system_ns: str) -> list[Json]:
    tagging = [scope for scope in config.scopes if scope.tagged]
    by_webhook = [TagEntries("mutate", scope, system_ns) for scope in tagging if scope.engine == "webhook"]
    found = []
    if any(not scope.tag.borrowed for scope in tagging):
        found.append(_selector_entry(system_ns))
    for scope_entries in by_webhook:
        found += scope_entries.outside()
    # The entries that add a tag come later, so that a tag which one of them adds is not shown to the entries above.
    found += [scope_entries.inside() for scope_entries in by_webhook]
    found += [TagEntries("mutate", scope, system_ns).draining() for scope in tagging if scope.viewers]
    return found


def _validating_entries(config: Config, system_ns: str) -> list[Json]:
    # The guards come first, so that other scopes never push a guard into the next part of the registration.
    found = [_config_entry(system_ns)]
    found += [_opt_in_entry(scope, system_ns) for scope in config.scopes if scope.opt_in == "restricted"]
    for scope in config.scopes:
        if scope.tagged:
            scope_entries = TagEntries("validate", scope, system_ns)
            found += scope_entries.outside()
            found.append(scope_entries.inside())
    return found


def _config_entry(system_ns: str) -> Json:
    """Returns the entry that has the webhook check each change of nsgate's config."""
    entry = webhook_entry("config.nsgate.dev", "/validate", system_ns, admission_rules(["configmaps"], WRITES))
    entry["namespaceSelector"] = {"matchLabels": {NAME_LABEL: system_ns}}
    entry["matchConditions"] = named_expressions({"ours": f"object.metadata.name == {cel(install.CONFIG_MAP)}"})
    return entry


def _opt_in_entry(scope: Scope, system_ns: str) -> Json:
    """Returns the entry that guards a restricted scope's opt-in.

    It fails closed. Whoever has the verb `join` never reaches the webhook, so an outage does not stop them.
    """
    name, condition = opt_in_guard(scope, system_ns)
    rules = admission_rules(["namespaces"], WRITES, ("status", "finalize"), "Cluster")
    entry = webhook_entry(name, f"/validate/{scope.name}/join", system_ns, rules)
    entry["failurePolicy"] = "Fail"
    entry["matchConditions"] = named_expressions({"unauthorised-move": condition})
    return entry


def _selector_entry(system_ns: str) -> Json:
    """Returns the entry that matches a write which puts a tag into a workload's selector. A selector is immutable."""
    entry = webhook_entry("selectors.nsgate.dev", "/mutate", system_ns, admission_rules(WORKLOAD_RESOURCES, WRITES))
    not_in_system = Term(NAME_LABEL, "NotIn", tuple(sorted({system_ns, "kube-system"})))
    entry["namespaceSelector"] = {"matchExpressions": [not_in_system.expression()]}
    new = "object.spec.?selector.?matchLabels.orValue({})"
    old = "oldObject.spec.?selector.?matchLabels.orValue({})"
    gains_tag = f"{new}.exists(k, k.startsWith({cel(install.TAG_PREFIX)}) && (oldObject == null || !(k in {old})))"
    entry["matchConditions"] = named_expressions({"selects-tag": gains_tag})
    return entry
