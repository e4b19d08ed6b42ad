"""The config keys that spread namespaces over an operator's replicas: `sharded` and `canaries`.

An operator behind the proxy (a viewer) and a named controller both have these keys. `core.sharding` acts on them.
"""

from typing import Self

from pydantic import Field, model_validator

from nsgate.core.model.fields import Boolean, FieldError, Model, Selector


class Canary(Model):
    """Gives some namespaces to some replicas, such as those that run a new version."""

    namespaces: Selector = Field(description="The label selector of the namespaces that go to the canary.")
    pods: Selector = Field(
        description="The label selector of the canary's Pods, which get no other namespaces while other replicas are "
        "alive."
    )


class Sharding(Model):
    """The keys that say whether and how a viewer or a controller is sharded."""

    sharded: Boolean = Field(
        False,
        description="Whether each replica works on a share of the member namespaces, in place of one leader "
        "working on all.",
    )
    canaries: tuple[Canary, ...] = Field(
        (),
        description="Sets of namespaces that go to particular replicas, which needs `sharded`; the first that matches "
        "counts.",
    )

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.canaries and not self.sharded:
            raise FieldError("needs shards; add sharded: true", "canaries")
        return self
