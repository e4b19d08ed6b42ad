"""`Inventory`: all that an audit has read, in the same form whether it comes from a cluster or from manifests."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib.resources import as_file, files

from nsgate.core.base.errors import Problem
from nsgate.core.base.yamlio import Json
from nsgate.core.kube.selector import Labels
from nsgate.core.model import install
from nsgate.core.model.config import Config
from nsgate.core.model.configfile import parse_config
from nsgate.core.model.scope import Scope
from nsgate.deploy.adopt.identify.kinds import Kinds
from nsgate.deploy.adopt.manifest import Manifest
from nsgate.deploy.adopt.read.files import read_manifests

RBAC_KINDS = ("ClusterRole", "ClusterRoleBinding", "Role", "RoleBinding")
POLICY_KINDS = ("ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding")


@dataclass(frozen=True, order=True)
class Gap:
    """Something that the audit could not read."""

    what: str
    reason: str
    effect: str  # what the report therefore cannot say
    hides_rights: bool = False  # whether an account may reach further than the report says


@dataclass(frozen=True)
class Workload:
    """A Pod, or an object that makes Pods."""

    kind: str
    name: str
    account: str  # namespace/name
    images: tuple[str, ...]
    is_owned: bool = False  # whether another object controls it, as a ReplicaSet controls its Pods


@dataclass
class Inventory:
    """The RBAC objects, workloads and namespaces to be judged, with nsgate's config and what could not be read."""

    source: str  # the cluster or the files, for the report's title
    system_ns: str
    kinds: Kinds  # says which resources are namespaced
    paths: list[str] = field(default_factory=list)  # as given to -f; empty for a cluster
    operator_namespace: str | None = None
    objects: list[Manifest] = field(default_factory=list)  # of RBAC_KINDS and POLICY_KINDS
    workloads: list[Workload] = field(default_factory=list)
    namespaces: dict[str, Labels] = field(default_factory=dict)
    config: Config | None = None  # nsgate's, if it is installed
    holders: dict[str, set[str]] = field(default_factory=dict)  # by resource, the namespaces with such an object
    unread_kinds: set[str] = field(default_factory=set)  # the built-in kinds that could not be listed
    has_all_workloads: bool = True
    gaps: set[Gap] = field(default_factory=set)

    @property
    def is_offline(self) -> bool:
        return bool(self.paths)

    @property
    def namespace_count(self) -> int | None:
        """The number of namespaces, or None if they were not listed. Manifests never tell that number."""
        return None if self.is_offline or "Namespace" in self.unread_kinds else len(self.namespaces)

    @property
    def scopes(self) -> Sequence[Scope]:
        return self.config.scopes if self.config else ()

    def of_kind(self, kind: str) -> list[Manifest]:
        return [manifest for manifest in self.objects if manifest.kind == kind]

    def assume_kubernetes_roles(self) -> None:
        """Adds stand-ins for `cluster-admin`, `admin`, `edit` and `view`, for when the real ones cannot be read."""
        with as_file(files("nsgate.admin.audit").joinpath("kubernetes_roles.yaml")) as stand_ins:
            self.objects += read_manifests([str(stand_ins)])

    def take_config(self, config_map: Json) -> None:
        """Parses nsgate's ConfigMap. A broken config becomes a gap."""
        data = config_map.get("data")
        text = data.get(install.CONFIG_KEY) if isinstance(data, dict) else None
        try:
            self.config = parse_config(str(text or ""), install.CONFIG_KEY)
        except Problem as error:
            self.note_unread_config(str(error))

    def note_unread_config(self, reason: str) -> None:
        effect = "A route that nsgate's policies close is shown as open, and drift is not recognised."
        self.gaps.add(Gap(f"ConfigMap {self.system_ns}/{install.CONFIG_MAP}", reason, effect))


def images_of(pod: Json) -> tuple[str, ...]:
    return tuple(str(container.get("image", "")) for container in pod["containers"])
