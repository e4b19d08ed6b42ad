"""The key `adopted` of a scope, in which `nsgate adopt` stores the accounts that it has confined and its flags.

A later `adopt` applies those flags again. The renderer writes admission policies for the accounts, and the keeper and
`nsgate status` check that the accounts have not regained their rights, such as those that lead out of the scope
(routes).
"""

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
    """Checks the name of a resource whose objects an operator can own. A bare plural is expanded to plural.group."""
    for resource in routes.OWNABLE:
        if text in (resource, resource.partition(".")[0]):
            return resource
    plurals = ", ".join(resource.partition(".")[0] for resource in routes.OWNABLE)
    raise ValueError(f"{quote(text)} is not a resource that an operator can own; those are {plurals}")


def owned_object(text: str) -> str:
    """Checks an object that is written RESOURCE/NAME, and returns it with the resource in full."""
    resource, slash, name = text.partition("/")
    if not slash:
        raise ValueError(f"{quote(text)} is not RESOURCE/NAME")
    if routes.is_nsgates(name):
        raise ValueError(f"{quote(name)} is one of nsgate's own names, which no operator can own")
    return f"{ownable_resource(resource)}/{_object_name(name)}"


_OwnableResource = Annotated[Text, AfterValidator(ownable_resource)]


class Choices(Model):
    """The flags of `nsgate adopt` that a later run applies again. The scope itself holds the selector and shards."""

    profile: Name | None = Field(
        None,
        description="The known operator whose profile applies, or `none`; by default it is recognised by its images.",
    )
    namespace: Name | None = Field(None, description="The namespace of nsgate itself, if that is not `nsgate-system`.")
    operator_namespace: Name | None = Field(
        None, description="The namespace for those of the operator's manifests that do not give one."
    )
    own_namespace: Boolean | None = Field(
        None,
        description="Whether the operator keeps its rights in its own namespace; by default it does, unless that is "
        "`default`, a `kube-*` namespace or nsgate's own.",
    )
    webhooks: Boolean = Field(
        False, description="Whether the operator's own webhooks are called for member namespaces only."
    )
    shard_webhooks: Boolean = Field(
        False, description="Whether an account that serves an admission webhook may be sharded."
    )
    accounts: tuple[Account, ...] = Field(
        (), description="The only ServiceAccounts to adopt; by default all in the manifests."
    )
    namespaced: tuple[Text, ...] = Field(
        (), description="Resources that are to be taken as namespaced, and put into the scope."
    )
    cluster_scoped: tuple[Text, ...] = Field((), description="Resources that are to be taken as cluster-scoped.")
    keep_roles: tuple[ObjectName, ...] = Field(
        (), description="The ClusterRoles that stay bound cluster-wide, unchanged."
    )
    keep_routes: tuple[Annotated[Text, AfterValidator(routes.route_name)], ...] = Field(
        (), description="The routes out of the scope that stay open."
    )
    owns: tuple[Annotated[Text, AfterValidator(owned_object)], ...] = Field(
        (),
        description="Cluster-scoped objects, as `RESOURCE/NAME`, that the operator may write although its manifests "
        "lack them.",
    )
    discovered: dict[Text, Literal["Namespaced", "Cluster"]] = Field(
        default_factory=dict,
        description="For each resource that `--discover` has asked a cluster about, whether it is namespaced.",
    )


class Added(Model):
    """The entries that an adoption has put into the scope's lists, and that `nsgate adopt --undo` takes out."""

    resources: tuple[Text, ...] = Field((), description="The entries that were added to the scope's `resources`.")
    objects: tuple[Text, ...] = Field((), description="The entries that were added to `drain.objects`.")
    finalizers: tuple[Text, ...] = Field((), description="The entries that were added to `drain.finalizers`.")


class Adoption(Model):
    """One adopted operator."""

    name: Annotated[Text, AfterValidator(label_value)] = Field(
        description="The value of the label `nsgate.dev/adoption` on the objects that were added to the operator's "
        "manifests."
    )
    accounts: tuple[Account, ...] = Field(
        description="The ServiceAccounts that nsgate's admission policies restrict, and whose rights are checked."
    )
    roles: tuple[ObjectName, ...] = Field(
        (), description="The ClusterRoles that the adoption has put into the scope's `grants`."
    )
    choices: Choices = Field(
        default_factory=Choices, description="The flags of `nsgate adopt` that a later run applies again."
    )
    owned: dict[_OwnableResource, tuple[ObjectName, ...]] = Field(
        default_factory=dict,
        description="For each resource, the names of the cluster-scoped objects that the accounts may write.",
    )
    guard_bindings: Boolean = Field(
        False, description="Whether admission policies judge the Roles and RoleBindings that the accounts write."
    )
    borrowed: tuple[Text, ...] = Field(
        (),
        description="The kinds under `added.objects` that the operator only reads or no longer uses, and that `adopt` "
        "keeps out of `namespaces.holding`.",
    )
    added: Added = Field(
        default_factory=Added,
        description="The entries that the adoption has put into the scope's lists, which `nsgate adopt --undo` takes "
        "out.",
    )

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.accounts:
            raise FieldError("is empty; list at least one", "accounts")
        return self

    @property
    def closed_routes(self) -> list[routes.Route]:
        """The routes that the accounts must not have."""
        return routes.closed_routes(self.choices.keep_routes)
