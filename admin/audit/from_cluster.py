"""Fills an Inventory from a cluster. Every request is a GET, and none is for Secrets, not even for their metadata."""

import asyncio
from collections.abc import Callable, Collection
from functools import partial
from typing import Literal

from nsgate.admin.audit.accounts import Account, accounts_in
from nsgate.admin.audit.inventory import POLICY_KINDS, RBAC_KINDS, Gap, Inventory, Workload, images_of
from nsgate.admin.reading.served import Served, cluster_title, read_served
from nsgate.core.base.tasks import together
from nsgate.core.base.yamlio import Json
from nsgate.core.kube.client.api import JSON, METADATA_LIST, Api
from nsgate.core.kube.errors import ApiError, Forbidden, NotFound
from nsgate.core.kube.kinds import CONFIG_MAPS, NAMESPACES, Kind, built_in
from nsgate.core.model import install
from nsgate.core.model.adoptions import Choices
from nsgate.core.model.grants import RBAC
from nsgate.core.model.provided import is_provided
from nsgate.deploy.adopt.identify.kinds import Kinds
from nsgate.deploy.adopt.manifest import Manifest

Progress = Callable[[str, int, int], None]  # takes the resource just read, the lists finished, and the lists started

_LISTS_AT_ONCE = 8
_WORKLOADS = (
    *(built_in("apps/v1", kind) for kind in ("Deployment", "StatefulSet", "DaemonSet", "ReplicaSet")),
    *(built_in("batch/v1", kind) for kind in ("CronJob", "Job")),
    *(built_in("v1", kind) for kind in ("ReplicationController", "Pod")),
)


async def inventory_of_cluster(api: Api, system_ns: str, progress: Progress) -> tuple[Inventory, list[Account]]:
    """Reads the cluster in two rounds: first the accounts and their rights, and then the kinds that those work on."""
    served = await read_served(api)
    inventory = Inventory(cluster_title(api), system_ns, _kinds_of(served))
    for api_version in served.stale_versions:
        group = api_version.rpartition("/")[0]
        inventory.gaps.add(Gap(f"the API group {group}", "it does not answer", "Its objects are not counted as work."))

    reader = _Reader(api, inventory, progress)
    await reader.read_rights()
    stored_kinds = served.namespaced_kinds("list", "watch")
    accounts = accounts_in(inventory, stored_kinds.keys())
    worked_on = {resource for account in accounts for resource in account.work.kinds} - {"secrets"}
    await together(*(reader.find_holders(stored_kinds[resource]) for resource in sorted(worked_on)))
    return inventory, accounts


def _kinds_of(served: Served) -> Kinds:
    """Builds the table of kinds that `adopt` uses, which says whether each of the cluster's resources is namespaced."""
    discovered: dict[str, Literal["Namespaced", "Cluster"]] = {}
    for resource in served.resources:
        discovered.setdefault(resource.kind.resource, "Namespaced" if resource.is_namespaced else "Cluster")
    return Kinds([], Choices.model_construct(discovered=discovered))


class _Reader:
    """Fills an inventory. A list that fails is noted as a Gap, and the other lists go on."""

    def __init__(self, api: Api, inventory: Inventory, progress: Progress) -> None:
        self._api = api
        self._inventory = inventory
        self._progress = progress
        self._list_slots = asyncio.Semaphore(_LISTS_AT_ONCE)
        self._lists_started = self._lists_finished = 0
        self._workloads: dict[tuple[str, str, str], Workload] = {}  # by account, kind, and owner's uid or own name

    async def read_rights(self) -> None:
        """Reads the RBAC objects, the namespaces, nsgate's install and the workloads, several lists at a time."""
        rbac = [self._read_rbac(built_in(f"{RBAC}/v1", kind)) for kind in RBAC_KINDS]
        workloads = [self._read_workloads(kind) for kind in _WORKLOADS]
        await together(*rbac, self._read_namespaces(), self._read_install(), *workloads)
        self._inventory.workloads = list(self._workloads.values())
        if "ClusterRole" in self._inventory.unread_kinds:
            self._inventory.assume_kubernetes_roles()

    async def find_holders(self, kind: Kind) -> None:
        """Finds the namespaces that hold an object of this kind, other than those that Kubernetes puts everywhere."""
        holders: set[str] = set()

        def add(obj: Json) -> None:
            if not is_provided(kind.resource, obj["metadata"]):
                holders.add(obj["metadata"]["namespace"])

        error = await self._list(kind, add, METADATA_LIST)
        if error is None or isinstance(error, NotFound):  # NotFound means that the kind's CRD has just been deleted
            self._inventory.holders[kind.resource] = holders
        else:
            self._note_unread(kind, error, "Its operator may have work in more namespaces.")

    async def _read_rbac(self, kind: Kind) -> None:
        fields = ("rules", "roleRef", "subjects")  # the API server judges an aggregated role by its stored rules
        error = await self._list(kind, partial(self._keep, kind, fields))
        if error:
            self._note_unread(kind, error, "Any account may have more rights than are shown.", hides_rights=True)

    async def _read_namespaces(self) -> None:
        def add(obj: Json) -> None:
            self._inventory.namespaces[obj["metadata"]["name"]] = obj["metadata"].get("labels") or {}

        error = await self._list(NAMESPACES, add, METADATA_LIST)
        if error:
            self._note_unread(
                NAMESPACES, error, "They are not counted, and members' Pod Security levels are not known."
            )

    async def _read_install(self) -> None:
        """Reads nsgate's config and, if that has an adopted operator, the admission policies."""
        inventory = self._inventory
        try:
            config_map = await self._api.get(CONFIG_MAPS.path(inventory.system_ns, install.CONFIG_MAP))
        except ApiError as error:
            inventory.note_unread_config(_reason(error))
            return
        if config_map:
            inventory.take_config(config_map)
        if not any(scope.adopted for scope in inventory.scopes):
            return
        for name in POLICY_KINDS:
            kind = built_in("admissionregistration.k8s.io/v1", name)
            refusal = await self._list(kind, partial(self._keep, kind, ("spec",)))
            if refusal:
                self._note_unread(kind, refusal, "A route that nsgate's policies close is shown as open.")

    async def _read_workloads(self, kind: Kind) -> None:
        error = await self._list(kind, partial(self._add_workload, kind.kind))
        if error:
            self._inventory.has_all_workloads = False
            effect = "Every account that a ClusterRoleBinding names is taken to be in use, and others may be missing."
            self._note_unread(kind, error, effect, hides_rights=True)

    def _add_workload(self, kind: str, obj: Json) -> None:
        meta = obj["metadata"]
        spec = obj["spec"]
        owner = next((owner for owner in meta.get("ownerReferences") or () if owner.get("controller")), None)
        if owner and kind in ("ReplicaSet", "ReplicationController") and not spec.get("replicas"):
            return  # an earlier revision, whose account may be long out of use
        if kind == "CronJob":
            spec = spec["jobTemplate"]["spec"]
        pod = spec if kind == "Pod" else spec["template"]["spec"]
        account = f"{meta['namespace']}/{pod.get('serviceAccountName') or 'default'}"
        workload = Workload(kind, meta["name"], account, images_of(pod), is_owned=bool(owner))
        # Of the many Pods or Jobs that one owner makes, only the first is kept.
        identity = owner["uid"] if owner else meta["name"]
        self._workloads.setdefault((account, kind, identity), workload)

    def _keep(self, kind: Kind, fields: Collection[str], obj: Json) -> None:
        """Adds an object to the inventory. To save memory, drops the fields and annotations that the audit ignores."""
        meta = {key: obj["metadata"].get(key) for key in ("name", "namespace", "labels")}
        annotations = obj["metadata"].get("annotations") or {}
        meta["annotations"] = {key: value for key, value in annotations.items() if key.startswith("nsgate.dev/")}
        body = {key: obj[key] for key in fields if key in obj}
        kept = {"apiVersion": kind.api_version, "kind": kind.kind, "metadata": meta, **body}
        self._inventory.objects.append(Manifest(kept))

    async def _list(self, kind: Kind, take: Callable[[Json], None], accept: str = JSON) -> ApiError | None:
        """Passes every object of a kind to `take`. Returns the error that ended the list early, or None."""
        self._lists_started += 1
        try:
            async with self._list_slots:
                async for page in self._api.pages(kind.path(), accept=accept):
                    for obj in page.objects():
                        take(obj)
                    self._progress(kind.resource, self._lists_finished, self._lists_started)
        except ApiError as error:
            return error
        finally:
            self._lists_finished += 1
            self._progress(kind.resource, self._lists_finished, self._lists_started)
        return None

    def _note_unread(self, kind: Kind, error: ApiError, effect: str, *, hides_rights: bool = False) -> None:
        self._inventory.unread_kinds.add(kind.kind)
        self._inventory.gaps.add(Gap(kind.resource, _reason(error), effect, hides_rights))


def _reason(error: ApiError) -> str:
    return "forbidden" if isinstance(error, Forbidden) else str(error)
