"""The `namespaces` key of a scope: the rule that says which namespaces are its members."""

import re
from functools import cached_property
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from nsgate.core.base.errors import quote
from nsgate.core.kube import resources
from nsgate.core.kube.selector import SUBDOMAIN, Term, contradiction
from nsgate.core.model import install
from nsgate.core.model.fields import WRITES_SELECTOR, FieldError, Model, Text, matching, reads_selector, refuse_repeats
from nsgate.core.model.names import Names, name_pattern

_CONFIG_MAP = re.compile(rf"(?=.{{1,200}}\Z){SUBDOMAIN.pattern}")
_MAX_KIND_LENGTH = 240  # the name becomes part of a ConfigMap's key


def _holding_kind(text: str) -> str:
    """Checks one kind under `holding`."""
    name = resources.any_resource_name(text)
    if not resources.is_custom(name):
        raise ValueError(
            f"{quote(text)} is built in. Such objects appear in namespaces that never asked for the operator, and "
            "the keeper would have to read them all; name one of the operator's custom kinds, or use a selector"
        )
    if len(name) > _MAX_KIND_LENGTH:
        raise ValueError(f"is longer than {_MAX_KIND_LENGTH} characters; use a selector")
    return name


_SELECTOR_HINT = ', or write names: ["*"] to take every namespace'


class Namespaces(Model):
    """The rule for a scope's members. A namespace is a member when it meets every part that is given."""

    selector: Annotated[tuple[Term, ...], reads_selector(_SELECTOR_HINT), WRITES_SELECTOR] = Field(
        (),
        description="The labels that a member must have, in kubectl's syntax or as `matchLabels` and "
        "`matchExpressions`.",
    )
    names: tuple[Annotated[Text, AfterValidator(name_pattern)], ...] | None = Field(
        None,
        description="Names and globs, of which one must match a member's name; those that begin with `!` exclude.",
    )
    from_config_map: Annotated[Text, AfterValidator(matching(_CONFIG_MAP, "a ConfigMap's name"))] | None = Field(
        None,
        description="A ConfigMap in nsgate's namespace, whose key `namespaces` lists names and globs; edits to it "
        "need no new config.",
    )
    holding: tuple[Annotated[Text, AfterValidator(_holding_kind)], ...] = Field(
        (), description="Custom kinds; a namespace is a member only while it holds an object of one of them."
    )

    @model_validator(mode="after")
    def _check(self) -> Self:
        if "holding" in self.model_fields_set and not self.holding:
            raise FieldError("is empty; name the operator's custom kinds, or remove the key", "holding")
        if not self.selector and self.names is None and not self.live_list:
            raise ValueError("is empty; give selector, names, fromConfigMap or holding")
        if self.names and all(name.startswith("!") for name in self.names):
            raise FieldError('only excludes, so it matches nothing; add "*" to take all the others', "names")
        if self.from_config_map in (install.CONFIG_MAP, install.STATUS_MAP):
            raise FieldError("is one of nsgate's own ConfigMaps; choose another name", "fromConfigMap")
        if self.holding and self.from_config_map:
            raise FieldError("cannot go with fromConfigMap; narrow it with a selector or names", "holding")
        refuse_repeats(list(self.holding), "holding")
        return self

    def selector_mistake(self) -> str | None:
        """An error message if the selector contradicts itself, as `a=1,a=2` does, and otherwise None."""
        terms = contradiction(self.selector)
        if not terms:
            return None
        return f"no namespace can match {','.join(map(str, terms))}; remove or correct one of those terms"

    @cached_property
    def patterns(self) -> Names | None:
        """`names`, compiled for matching."""
        return None if self.names is None else Names(self.names)

    @cached_property
    def live_list(self) -> str:
        """The name of the list of namespaces that changes while nsgate runs, or "" if the rule has none.

        People write the list of `fromConfigMap`. The keeper writes that of `holding`.
        """
        if self.holding:
            return f"holding:{','.join(self.holding)}"
        return self.from_config_map or ""

    @property
    def held_kinds(self) -> str:
        """The kinds under `holding`, for a message."""
        return " or ".join(self.holding)
