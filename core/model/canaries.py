"""The config keys that spread namespaces over replicas: `sharded` and `canaries`."""

from typing import Self

from pydantic import model_validator

from nsgate.core.model.fields import Boolean, FieldError, Model, Selector


class Canary(Model):
    namespaces: Selector
    pods: Selector


class Sharding(Model):
    """The keys of whatever can be sharded."""

    sharded: Boolean = False
    canaries: tuple[Canary, ...] = ()

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.canaries and not self.sharded:
            raise FieldError("needs shards; add sharded: true", "canaries")
        return self
