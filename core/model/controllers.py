"""One entry of the config's `controllers`: an operator that the user wrote with `nsgate.controller`.

The renderer gives each such controller a ServiceAccount, a Deployment and a Lease of its own.
"""

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from nsgate.core.kube import resources
from nsgate.core.model import install
from nsgate.core.model.canaries import Sharding
from nsgate.core.model.fields import Model, Name, Text, matching

_SHORT_NAME = re.compile(r".{1,40}")
_MODULE = re.compile(r"[\w./][-\w./]*(:\w+)?")
_IMAGE = re.compile(r"\S+")


class Write(Model):
    """A resource that a controller may write in member namespaces. The entry may be written as just the name."""

    name: Annotated[Text, AfterValidator(resources.resource_name)] = Field(
        description="The resource, written `plural.group`."
    )
    verbs: tuple[Literal["create", "patch", "delete"], ...] = Field(
        ("create", "patch", "delete"),
        min_length=1,
        description="What the controller may do; `patch` covers the status, and a `cleanup` handler needs it.",
    )


def _expand_write(value: Any) -> Any:
    return value if isinstance(value, dict) else {"name": value}


_WriteOrName = Annotated[Write, BeforeValidator(_expand_write, json_schema_input_type=str | Write)]


class OwnController(Sharding):
    """An operator of your own, which runs under an identity of its own."""

    name: Annotated[Name, AfterValidator(matching(_SHORT_NAME, "short enough; keep it to 40 characters"))] = Field(
        description="Up to 40 characters; the ServiceAccount, Deployment and Lease are named `nsgate-operator-NAME`."
    )
    scope: Name = Field(description="The scope that the controller reads and serves.")
    module: Annotated[Text, AfterValidator(matching(_MODULE, "a module, or a file's path"))] = Field(
        description="The module or file with your `Controller`; add `:NAME` to give the name of its variable."
    )
    image: Annotated[Text, AfterValidator(matching(_IMAGE, "an image reference"))] | None = Field(
        None, description="The image that holds the module; by default nsgate's own."
    )
    writes: tuple[_WriteOrName, ...] = Field(
        (), description="The resources that the controller may write in member namespaces."
    )

    @property
    def process(self) -> str:
        """The controller's name among nsgate's processes."""
        return f"operator-{self.name}"

    @property
    def role(self) -> str:
        """The ClusterRole that the controller is granted in each member."""
        return f"nsgate-operate-{self.name}"

    @property
    def finalizer(self) -> str:
        """The finalizer that the controller puts on the objects that it has a `cleanup` handler for."""
        return install.CLEANUP_PREFIX + self.name
