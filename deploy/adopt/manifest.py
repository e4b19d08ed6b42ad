"""`Manifest` is one object of an operator's manifests. Every step of an adoption reads and changes these.

An object that no step changes is written back as it came, with its comments.
"""

import re
from copy import deepcopy

from nsgate.core.base.yamlio import Json, dump_yaml, load_yaml

LONG_RUNNING_KINDS = ("Deployment", "StatefulSet", "DaemonSet", "ReplicaSet", "Pod")
REGISTRATION_KINDS = ("MutatingWebhookConfiguration", "ValidatingWebhookConfiguration")
_HOOK_PREFIXES = ("helm.sh/hook", "argocd.argoproj.io/hook", "argocd.argoproj.io/sync-wave")
_DOCUMENT_START = re.compile(r"---\s|%")


def built_in_kind(obj: Json) -> str:
    """Returns an object's kind, or "" for a custom resource, which may share the name of a built-in kind."""
    group = str(obj.get("apiVersion", "")).rpartition("/")[0]
    if "." in group and not group.endswith(".k8s.io"):
        return ""
    return str(obj.get("kind", ""))


class Manifest:
    """An object, the text that it was read from, and the new objects that are written after it.

    For a kind that adoption does not usually change, such as a large CRD, `obj` holds only the top levels until
    `load_fully` is called.
    """

    def __init__(self, obj: Json, text: str = "") -> None:
        self.obj = obj
        self.additions: list[Manifest] = []
        self._text = text
        self._as_read = deepcopy(obj)

    @property
    def kind(self) -> str:
        """The kind of a built-in object. It is "" for a custom resource."""
        return built_in_kind(self.obj)

    @property
    def group(self) -> str:
        return str(self.obj["apiVersion"]).rpartition("/")[0]

    @property
    def name(self) -> str:
        return str(self.obj["metadata"].get("name", ""))

    @property
    def namespace(self) -> str | None:
        return self.obj["metadata"].get("namespace") or None

    @property
    def labels(self) -> Json:
        return self.obj["metadata"].get("labels") or {}

    @property
    def annotations(self) -> Json:
        return self.obj["metadata"].get("annotations") or {}

    @property
    def role_name(self) -> str:
        """The name of the role that a RoleBinding or ClusterRoleBinding binds."""
        return str(self.obj["roleRef"]["name"])

    @property
    def role_kind(self) -> str:
        """The kind of the role that a RoleBinding or ClusterRoleBinding binds."""
        return str(self.obj["roleRef"]["kind"])

    @property
    def hook_annotations(self) -> Json:
        """The annotations by which Helm or Argo CD applies this object at another time than the rest."""
        return {key: value for key, value in self.annotations.items() if key.startswith(_HOOK_PREFIXES)}

    @property
    def is_hook(self) -> bool:
        return any(key.endswith("/hook") for key in self.hook_annotations)

    @property
    def is_temporary(self) -> bool:
        """Whether this object is a hook that does not exist while the operator runs."""
        settings = {key.partition("/")[2]: str(value).lower() for key, value in self.hook_annotations.items()}
        if "hook" not in settings:
            return False
        moments = settings["hook"].split(",")
        runs_late = all("delete" in moment or "test" in moment for moment in moments)
        is_deleted_on_success = "succeeded" in settings.get("hook-delete-policy", "")
        return runs_late or is_deleted_on_success

    @property
    def has_changed(self) -> bool:
        return self.obj != self._as_read

    def annotate(self, key: str, value: str) -> None:
        self.obj["metadata"]["annotations"] = {**self.annotations, key: value}

    def load_fully(self) -> Json:
        """Reads every level of the text into `obj`, which can then be changed, and returns `obj`."""
        if self._text and not self.has_changed:
            documents = load_yaml(self._text, f"{self.kind} {self.name}", foreign=True)
            self.obj = documents[0].value
            self._as_read = deepcopy(self.obj)
        return self.obj

    def text(self) -> str:
        """Returns this object and its additions as YAML documents."""
        keeps_its_text = self._text and not self.has_changed
        document = self._text if keeps_its_text else dump_yaml(self.obj, foreign=True)
        if not _DOCUMENT_START.match(document):
            document = f"---\n{document}"
        if not document.endswith("\n"):
            document += "\n"
        return document + "".join(addition.text() for addition in self.additions)


def with_additions(manifests: list[Manifest]) -> list[Manifest]:
    """Returns every object of the output, in the order in which they are written."""
    output = []
    for manifest in manifests:
        output.append(manifest)
        if manifest.additions:
            output += with_additions(manifest.additions)
    return output


def of_kind(kind: str, manifests: list[Manifest]) -> list[Manifest]:
    return [manifest for manifest in manifests if manifest.kind == kind]
