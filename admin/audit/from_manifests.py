"""Fills an Inventory from manifests, for `nsgate audit -f`. The manifests are read as `adopt` reads them."""

from collections.abc import Iterator
from pathlib import Path

from nsgate.admin.audit.inventory import POLICY_KINDS, RBAC_KINDS, Gap, Inventory, Workload, images_of
from nsgate.core.base.yamlio import Json
from nsgate.core.kube import resources
from nsgate.core.model import install
from nsgate.core.model.adoptions import Choices
from nsgate.core.model.provided import is_provided
from nsgate.deploy.adopt.identify import namespaces
from nsgate.deploy.adopt.identify.accounts import Accounts, complete_subjects, find_accounts
from nsgate.deploy.adopt.identify.kinds import Kinds
from nsgate.deploy.adopt.manifest import Manifest
from nsgate.deploy.adopt.read.files import read_manifests


def inventory_of_manifests(paths: list[str], system_ns: str, operator_namespace: str | None) -> Inventory:
    manifests = read_manifests(paths)
    choices = Choices.model_construct(operator_namespace=operator_namespace)
    complete_subjects(manifests, operator_namespace)
    accounts = find_accounts(manifests, choices)
    default_namespace = operator_namespace or namespaces.home_of(accounts) or "default"  # for objects that name none

    source = ", ".join("stdin" if path == "-" else path for path in paths)
    inventory = Inventory(source, system_ns, Kinds(manifests, choices), paths, operator_namespace)
    _add_workloads(inventory, accounts, default_namespace)
    _add_holders(inventory, manifests, default_namespace)
    for manifest in manifests:
        if manifest.kind in ("Role", "RoleBinding") and not manifest.namespace:
            manifest.obj["metadata"]["namespace"] = default_namespace
        _add_if_relevant(inventory, manifest)
    inventory.assume_kubernetes_roles()
    inventory.gaps.update(_skipped_inputs(paths, manifests))
    return inventory


def _add_if_relevant(inventory: Inventory, manifest: Manifest) -> None:
    """Adds a manifest if it is an RBAC object, an admission policy, a Namespace or nsgate's config."""
    if manifest.kind in (*RBAC_KINDS, *POLICY_KINDS):
        manifest.load_fully()
        inventory.objects.append(manifest)
    elif manifest.kind == "Namespace":
        inventory.namespaces[manifest.name] = {key: str(value) for key, value in manifest.labels.items()}
    elif (manifest.kind, manifest.namespace, manifest.name) == ("ConfigMap", inventory.system_ns, install.CONFIG_MAP):
        inventory.take_config(manifest.load_fully())


def _skipped_inputs(paths: list[str], manifests: list[Manifest]) -> Iterator[Gap]:
    """Yields a gap for each part of the input that may give rights and is not read, so that a check in CI fails."""
    effect = "Rights that are given there are not shown."
    for path in map(Path, paths):
        if not path.is_dir():
            continue
        for folder in path.iterdir():
            if folder.is_dir() and not folder.name.startswith(".") and any(folder.rglob("*.y*ml")):
                yield Gap(str(folder), "a folder in a folder needs an -f of its own", effect, hides_rights=True)
    for manifest in manifests:
        kind = str(manifest.obj["kind"])
        if str(manifest.obj["apiVersion"]).startswith("authorization.openshift.io/") and kind.endswith("Binding"):
            yield Gap(f"{kind} {manifest.name}", "it is in OpenShift's old API", effect, hides_rights=True)


def _add_workloads(inventory: Inventory, accounts: Accounts, default_namespace: str) -> None:
    for workload in accounts.workloads:
        account = workload.account
        if account.startswith("/"):  # the workload names no namespace
            account = default_namespace + account
        manifest = workload.manifest
        inventory.workloads.append(Workload(manifest.kind, manifest.name, account, images_of(workload.pod)))
    if not inventory.workloads:
        inventory.has_all_workloads = False
        effect = "Every account that a ClusterRoleBinding names is taken to be in use."
        inventory.gaps.add(Gap("workloads", "there is none in the input", effect, hides_rights=True))


def _add_holders(inventory: Inventory, manifests: list[Manifest], default_namespace: str) -> None:
    """Notes for each resource the namespaces in which the manifests have an object of it."""
    crd_specs = [manifest.obj["spec"] for manifest in manifests if manifest.kind == "CustomResourceDefinition"]
    plurals = {(spec["group"], str(spec["names"].get("kind"))): spec["names"]["plural"] for spec in crd_specs}
    inventory.holders = {resource: set() for resource in inventory.kinds.known}
    for manifest in manifests:
        group = str(manifest.obj["apiVersion"]).rpartition("/")[0]
        kind = str(manifest.obj["kind"])
        plural = plurals.get((group, kind)) or resources.plural_of(kind)
        resource = resources.join(plural, group)
        meta: Json = {**manifest.obj["metadata"], "name": manifest.name}
        if not is_provided(resource, meta):
            inventory.holders.setdefault(resource, set()).add(manifest.namespace or default_namespace)
