"""Flags that several commands share."""

from enum import StrEnum
from typing import Annotated

from typer import Option

from nsgate.core.base.errors import Problem, closest, quote
from nsgate.core.base.files import read_text
from nsgate.core.model.configfile import MAX_BYTES
from nsgate.core.model.names import Names, parse_list


class Format(StrEnum):
    text = "text"
    json = "json"


ConfigFiles = Annotated[
    list[str], Option("--file", "-f", metavar="FILE", help='A config, a directory of them, or "-". May be repeated.')
]
Output = Annotated[Format, Option("--output", "-o")]
Kubeconfig = Annotated[
    str | None,
    Option(envvar="NSGATE_KUBECONFIG", metavar="FILE", help="Default: KUBECONFIG, the pod's account, ~/.kube/config."),
]
SystemNamespace = Annotated[
    str, Option("--namespace", "-n", envvar="NSGATE_NAMESPACE", help="The namespace of nsgate itself.")
]
Lists = Annotated[
    list[str] | None, Option("--list", metavar="NAME=FILE", help="The text of a live list. May be repeated.")
]


def read_list(flag: str, known: tuple[str, ...]) -> tuple[str, Names]:
    name, equals, path = flag.partition("=")
    if not equals:
        raise Problem(f"--list: {quote(flag)} is not NAME=FILE")
    if name not in known:
        guess = closest(name, known)
        raise Problem(f"--list: no scope has fromConfigMap: {name}" + (f"; did you mean {guess}?" if guess else ""))
    return name, parse_list(read_text(path, 4 * MAX_BYTES), path)
