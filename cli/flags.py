"""The flags and arguments that several commands share, each with its help."""

from enum import StrEnum
from typing import Annotated

from typer import Option

from nsgate.core.base.errors import Problem, closest, quote
from nsgate.core.base.files import read_text
from nsgate.core.model.names import Names, parse_list

_MAX_LIST_BYTES = 1 << 20  # the most that a ConfigMap can hold


class Format(StrEnum):
    text = "text"
    json = "json"


ConfigFiles = Annotated[
    list[str],
    Option(
        "--file", "-f", metavar="FILE", help='A config file, a directory of them, or "-" for stdin. May be repeated.'
    ),
]
Output = Annotated[Format, Option("--output", "-o", help="Print text for people, or JSON for programs.")]
Kubeconfig = Annotated[
    str | None,
    Option(
        envvar="NSGATE_KUBECONFIG",
        metavar="FILE",
        help="The kubeconfig of the cluster. Default: KUBECONFIG, else the Pod's ServiceAccount, else ~/.kube/config.",
    ),
]
SystemNamespace = Annotated[
    str,
    Option("--namespace", "-n", envvar="NSGATE_NAMESPACE", metavar="NAME", help="The namespace that nsgate runs in."),
]
Lists = Annotated[
    list[str] | None,
    Option(
        "--list",
        metavar="NAME=FILE",
        help="Suppose that the namespace list in ConfigMap NAME had the contents of FILE. May be repeated.",
    ),
]


def read_lists(flags: list[str] | None, known: tuple[str, ...]) -> dict[str, Names]:
    """Reads the files that the `--list` flags name. `known` are the lists that the config refers to."""
    lists = {}
    for flag in flags or ():
        name, equals, path = flag.partition("=")
        if not equals:
            raise Problem(f"--list: {quote(flag)} is not NAME=FILE")
        if name not in known:
            guess = closest(name, known)
            advice = f"; did you mean {guess}?" if guess else ""
            raise Problem(f"--list: no scope has fromConfigMap: {name}{advice}")
        lists[name] = parse_list(read_text(path, _MAX_LIST_BYTES), path)
    return lists
