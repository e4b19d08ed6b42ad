"""One entry of the config's `controllers`: an operator of the user's own, with an identity of its own."""

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from nsgate.core.kube import resources
from nsgate.core.model import install
from nsgate.core.model.canaries import Sharding
from nsgate.core.model.fields import Model, Name, Text, matching

_SHORT = re.compile(r".{1,40}")
_MODULE = re.compile(r"[\w./][-\w./]*(:\w+)?")


class Write(Model):
    name: Annotated[Text, AfterValidator(resources.resource_name)]
    verbs: tuple[Literal["create", "patch", "delete"], ...] = Field(("create", "patch", "delete"), min_length=1)


def _write(value: Any) -> Any:
    return value if isinstance(value, dict) else {"name": value}


class OwnController(Sharding):
    name: Annotated[Name, AfterValidator(matching(_SHORT, "short enough; keep it to 40 characters"))]
    scope: Name
    module: Annotated[Text, AfterValidator(matching(_MODULE, "a module, or a file's path"))]
    image: Annotated[Text, AfterValidator(matching(re.compile(r"\S+"), "an image reference"))] | None = None
    writes: tuple[Annotated[Write, BeforeValidator(_write, json_schema_input_type=str | Write)], ...] = ()

    @property
    def process(self) -> str:
        return f"operator-{self.name}"

    @property
    def role(self) -> str:
        """What it is granted in each member."""
        return f"nsgate-operate-{self.name}"

    @property
    def finalizer(self) -> str:
        return install.CLEANUP_PREFIX + self.name
