"""One entry of the config's `decorators`."""

import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, model_validator

from nsgate.core.kube import resources
from nsgate.core.model.fields import Boolean, FieldError, Model, Name, Text, matching
from nsgate.core.model.metacontroller import Manifest
from nsgate.core.model.names import DNS_LABEL

_ROLE = re.compile(r"\*|[A-Za-z0-9][-A-Za-z0-9_.:]{0,252}")
_KIND = re.compile(r"[A-Z][A-Za-z0-9]*")


def _related(text: str) -> str:
    if text == "namespaces":
        return text
    namespace, slash, resource = text.rpartition("/")
    if slash and not DNS_LABEL.fullmatch(namespace):
        raise ValueError("must be a resource, or namespace/resource")
    return namespace + slash + resources.resource_name(resource)


class Decorator(Model):
    scope: Name
    controller: Annotated[Manifest, BeforeValidator(lambda given: given, json_schema_input_type=str | Manifest)]
    on_leave: Literal["keep", "delete"] = "keep"
    write_parent: tuple[Literal["labels", "annotations", "status"], ...] = ()
    related: tuple[Annotated[Text, AfterValidator(_related)], ...] = ()
    hook_namespace: Name | None = None
    parent_scope: Literal["Namespaced", "Cluster"] = "Namespaced"
    bind: tuple[Annotated[Text, AfterValidator(matching(_ROLE, 'a role\'s name, or "*"'))], ...] = ()
    escalate: Boolean = False
    kinds: tuple[Annotated[Text, AfterValidator(matching(_KIND, "a kind such as DestinationRule"))], ...] = ()

    @property
    def name(self) -> str:
        return str(self.controller.metadata["name"])

    @property
    def finalizer(self) -> str | None:
        """Metacontroller's own name for it, so that a move from there strands no parent."""
        needed = self.controller.spec.hooks.finalize or self.on_leave == "delete"
        return f"metacontroller.io/{self.controller.kind.lower()}-{self.name}" if needed else None

    @property
    def has_cluster_parents(self) -> bool:
        """Other than Namespaces. Their attachments may be in any member."""
        names = {rule.name for rule in self.controller.parents} - {"namespaces"}
        return bool(names) and (self.parent_scope == "Cluster" or any(map(resources.is_cluster_scoped, names)))

    @property
    def spans_namespaces(self) -> bool:
        """Whether a parent's hook may read or write in another member than its own."""
        return self.has_cluster_parents or any(not where for _, where in self.related_resources)

    @property
    def writable(self) -> set[str]:
        """What a reply may change in its parent. A CompositeController owns its parent's status."""
        own = self.controller.is_composite and self.controller.parents[0].name != "namespaces"
        return {*self.write_parent, *(["status"] if own else [])}

    @property
    def related_resources(self) -> list[tuple[str, str]]:
        """Each related resource with its fixed namespace, or "" for the member namespaces."""
        return [(resource, namespace) for namespace, _, resource in (each.rpartition("/") for each in self.related)]

    @model_validator(mode="after")
    def _check(self) -> Self:
        hooks = self.controller.spec.hooks
        if self.has_cluster_parents and any(
            each.name in resources.BUILT_IN | {"namespaces"} for each in self.controller.parents
        ):
            raise FieldError(
                "cannot mix cluster-scoped parents with Namespaces or namespaced ones; split it", "controller"
            )
        if hooks.finalize and self.on_leave == "delete":
            raise FieldError("cannot go with a finalize hook, which decides that itself; remove one", "onLeave")
        if self.finalizer and len(self.finalizer.partition("/")[2]) > 63:
            raise FieldError("is too long for a finalizer; keep it to 43 characters", "controller", "metadata", "name")
        if "status" in self.write_parent and any(rule.name == "namespaces" for rule in self.controller.parents):
            raise FieldError("cannot hold status: a Namespace's status belongs to Kubernetes", "writeParent")
        if hooks.customize and not self.related:
            raise FieldError("is required with a customize hook; list the resources that it may ask for", "related")
        return self
