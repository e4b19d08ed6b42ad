"""What `nsgate adopt` stores with a scope: the accounts that it has confined, and the choices that it was given."""

import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from nsgate.core.base.errors import quote
from nsgate.core.kube.selector import label_value
from nsgate.core.model import routes
from nsgate.core.model.fields import Account, Boolean, FieldError, Model, Name, Text, matching

ADOPTION_LABEL = "nsgate.dev/adoption"  # on each object that an adoption adds, with the adoption's name

_object_name = matching(re.compile(r"[^\x00-\x1f\x7f-\x9f/%]{1,253}"), "an object's name")
ObjectName = Annotated[Text, AfterValidator(_object_name)]


def ownable_resource(text: str) -> str:
    """A resource whose objects an operator can own, in full. Its plural alone is enough."""
    for resource in routes.OWNABLE:
        if text in (resource, resource.partition(".")[0]):
            return resource
    plurals = ", ".join(resource.partition(".")[0] for resource in routes.OWNABLE)
    raise ValueError(f"{quote(text)} is not a resource that an operator can own; those are {plurals}")


def owned_object(text: str) -> str:
    """An object that is written RESOURCE/NAME, with the resource in full."""
    resource, slash, name = text.partition("/")
    if not slash:
        raise ValueError(f"{quote(text)} is not RESOURCE/NAME")
    if routes.is_nsgates(name):
        raise ValueError(f"{quote(name)} is one of nsgate's own names, which no operator can own")
    return f"{ownable_resource(resource)}/{_object_name(name)}"


class Choices(Model):
    """The flags of `nsgate adopt` that a later run applies again. The scope itself holds the selector and shards."""

    profile: Name | None = None
    namespace: Name | None = None  # nsgate's own
    operator_namespace: Name | None = None
    own_namespace: Boolean | None = None  # None leaves it to the namespace's name
    webhooks: Boolean = False
    shard_webhooks: Boolean = False
    accounts: tuple[Account, ...] = ()
    namespaced: tuple[Text, ...] = ()
    cluster_scoped: tuple[Text, ...] = ()
    keep_roles: tuple[ObjectName, ...] = ()
    keep_routes: tuple[Annotated[Text, AfterValidator(routes.route_name)], ...] = ()
    owns: tuple[Annotated[Text, AfterValidator(owned_object)], ...] = ()
    discovered: dict[Text, Literal["Namespaced", "Cluster"]] = Field(default_factory=dict)


class Added(Model):
    """The entries that an adoption has put into the scope's lists, and that undoing it takes out."""

    resources: tuple[Text, ...] = ()
    objects: tuple[Text, ...] = ()
    finalizers: tuple[Text, ...] = ()


class Adoption(Model):
    """One operator. Policies hold its `accounts`, which may write only the cluster-scoped objects under `owned`."""

    name: Annotated[Text, AfterValidator(label_value)]
    accounts: tuple[Account, ...]
    roles: tuple[ObjectName, ...] = ()  # the ClusterRoles that it has put into the scope's grants
    choices: Choices = Field(default_factory=Choices)
    owned: dict[Annotated[Text, AfterValidator(ownable_resource)], tuple[ObjectName, ...]] = Field(default_factory=dict)
    guard_bindings: Boolean = False  # whether policies judge the Roles and RoleBindings that the accounts write
    added: Added = Field(default_factory=Added)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.accounts:
            raise FieldError("is empty; list at least one", "accounts")
        return self

    @property
    def closed_routes(self) -> list[routes.Route]:
        return routes.closed_routes(self.choices.keep_routes)
