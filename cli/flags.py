"""Flags that several commands share."""

from enum import StrEnum
from typing import Annotated

from typer import Option


class Format(StrEnum):
    text = "text"
    json = "json"


ConfigFile = Annotated[str, Option("--file", "-f", metavar="FILE", help='The config, or "-" for stdin.')]
Output = Annotated[Format, Option("--output", "-o")]
Kubeconfig = Annotated[
    str | None,
    Option(envvar="NSGATE_KUBECONFIG", metavar="FILE", help="Default: KUBECONFIG, the pod's account, ~/.kube/config."),
]
SystemNamespace = Annotated[
    str, Option("--namespace", "-n", envvar="NSGATE_NAMESPACE", help="The namespace of nsgate itself.")
]
