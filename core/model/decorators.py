"""One entry of the config's `decorators`: a Metacontroller manifest, and the rights that its hooks get."""

import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from nsgate.core.kube import resources
from nsgate.core.model.fields import Boolean, FieldError, Model, Name, Text, matching
from nsgate.core.model.metacontroller import Manifest
from nsgate.core.model.names import DNS_LABEL

_ROLE = re.compile(r"\*|[A-Za-z0-9][-A-Za-z0-9_.:]{0,252}")
_KIND = re.compile(r"[A-Z][A-Za-z0-9]*")
_MAX_FINALIZER_NAME = 63  # the part after the slash


def _related_resource(text: str) -> str:
    """Checks one entry of `related`, which is RESOURCE, NAMESPACE/RESOURCE or "namespaces"."""
    if text == "namespaces":
        return text
    namespace, slash, resource = text.rpartition("/")
    if slash and not DNS_LABEL.fullmatch(namespace):
        raise ValueError("must be a resource, or namespace/resource")
    return namespace + slash + resources.resource_name(resource)


# The validator does nothing but make the JSON schema allow a file's name too. `configfile` replaces such a name by the
# file's manifest before validation.
_ManifestOrFile = Annotated[Manifest, BeforeValidator(lambda given: given, json_schema_input_type=str | Manifest)]


class Decorator(Model):
    """Hooks that say which objects, the attachments, each parent in a scope should have."""

    scope: Name = Field(description="The scope whose member Namespaces, or whose `resources` in them, are the parents.")
    controller: _ManifestOrFile = Field(
        description="A DecoratorController or a CompositeController, or the path from the config to a file that holds "
        "some."
    )
    on_leave: Literal["keep", "delete"] = Field(
        "keep", description="What becomes of the attachments when their parent is no longer selected."
    )
    write_parent: tuple[Literal["labels", "annotations", "status"], ...] = Field(
        (), description="The parts of a parent that a hook's reply may change."
    )
    related: tuple[Annotated[Text, AfterValidator(_related_resource)], ...] = Field(
        (),
        description="What a customize hook may ask for: `RESOURCE` in the members, `NAMESPACE/RESOURCE`, or "
        "`namespaces`.",
    )
    hook_namespace: Name | None = Field(
        None, description="The namespace of the Service that a bare host name in a hook's URL means."
    )
    parent_scope: Literal["Namespaced", "Cluster"] = Field(
        "Namespaced", description="Must be `Cluster` if the parents are objects of a cluster-scoped custom resource."
    )
    bind: tuple[Annotated[Text, AfterValidator(matching(_ROLE, 'a role\'s name, or "*"'))], ...] = Field(
        (), description="The roles that attached RoleBindings may refer to, or `*` for any."
    )
    escalate: Boolean = Field(
        False, description="Whether attached Roles may hold rights that the decorator does not have."
    )
    kinds: tuple[Annotated[Text, AfterValidator(matching(_KIND, "a kind such as DestinationRule"))], ...] = Field(
        (), description="The kinds of the attachments whose CRD may be absent, such as `ServiceMonitor`."
    )

    @property
    def name(self) -> str:
        return str(self.controller.metadata["name"])

    @property
    def finalizer(self) -> str | None:
        """The finalizer that parents get, or None if they need no clean-up.

        The name is the one that Metacontroller uses, so that nsgate can remove finalizers that Metacontroller has set.
        """
        if not self.controller.spec.hooks.finalize and self.on_leave != "delete":
            return None
        return f"metacontroller.io/{self.controller.kind.lower()}-{self.name}"

    @property
    def has_cluster_parents(self) -> bool:
        """Whether some parents are cluster-scoped, and not Namespaces. Their attachments may be in any member."""
        names = {rule.name for rule in self.controller.parents} - {"namespaces"}
        if not names:
            return False
        return self.parent_scope == "Cluster" or any(map(resources.is_cluster_scoped, names))

    @property
    def spans_namespaces(self) -> bool:
        """Whether a parent's hook may read or write in another member than the parent's own."""
        return self.has_cluster_parents or any(not namespace for _, namespace in self.related_resources)

    @property
    def writable(self) -> set[str]:
        """The parts of a parent that a reply may change. A CompositeController owns its parent's status."""
        parts: set[str] = set(self.write_parent)
        if self.controller.is_composite and self.controller.parents[0].name != "namespaces":
            parts.add("status")
        return parts

    @property
    def related_resources(self) -> list[tuple[str, str]]:
        """Each related resource with its fixed namespace, or with "" for the member namespaces."""
        found = []
        for entry in self.related:
            namespace, _, resource = entry.rpartition("/")
            found.append((resource, namespace))
        return found

    @model_validator(mode="after")
    def _check(self) -> Self:
        hooks = self.controller.spec.hooks
        parents = {rule.name for rule in self.controller.parents}
        if self.has_cluster_parents and parents & {*resources.BUILT_IN, "namespaces"}:
            message = "cannot mix cluster-scoped parents with Namespaces or namespaced ones; split it"
            raise FieldError(message, "controller")
        if hooks.finalize and self.on_leave == "delete":
            raise FieldError("cannot go with a finalize hook, which decides that itself; remove one", "onLeave")
        if self.finalizer and len(self.finalizer.partition("/")[2]) > _MAX_FINALIZER_NAME:
            raise FieldError("is too long for a finalizer; keep it to 43 characters", "controller", "metadata", "name")
        if "status" in self.write_parent and "namespaces" in parents:
            raise FieldError("cannot hold status: a Namespace's status belongs to Kubernetes", "writeParent")
        if hooks.customize and not self.related:
            raise FieldError("is required with a customize hook; list the resources that it may ask for", "related")
        return self
