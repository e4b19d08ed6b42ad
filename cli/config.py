"""`nsgate init` and `nsgate schema`, which help to write a config by hand. Neither needs a cluster."""

import json
import shlex
import sys
from typing import Annotated

from typer import Option

from nsgate.core.base.errors import Problem
from nsgate.core.model.configfile import json_schema, parse_config

_STARTER = """\
# For completion in an editor: nsgate schema > nsgate.schema.json
# yaml-language-server: $schema=nsgate.schema.json
version: 1
scopes:
  - name: {name}
    namespaces:
      selector: {selector}
      # names: ["team-*", "!team-legacy"]
    resources: {resources}
    # Give an operator a role in each member namespace:
    # grants: [{{clusterRole: my-operator, serviceAccount: my-system/my-operator}}]
    # On opt-out, wait until its own objects are deleted and it has removed its finalizers:
    # drain: {{objects: {resources}, finalizers: ["example.com/*"]}}
"""


def init(
    file: Annotated[
        str, Option("--file", "-f", metavar="FILE", help='The file to create, or "-" for stdout.')
    ] = "config.yaml",
    scope: Annotated[str, Option(metavar="NAME", help="The name of the config's one scope.")] = "my-operator",
    resource: Annotated[
        list[str] | None,
        Option(
            metavar="PLURAL.GROUP",
            help="A resource that the operator watches, such as deployments.apps. "
            "May be repeated. Default: configmaps.",
        ),
    ] = None,
) -> None:
    """Write a config with one scope, to start from.

    Never overwrites a file. For an operator that exists already, `nsgate adopt` writes the config for you.
    """
    # JSON is valid YAML, so json.dumps quotes whatever the user has typed.
    text = _STARTER.format(
        name=json.dumps(scope),
        selector=json.dumps(f"nsgate.dev/{scope}=true"),
        resources=json.dumps(resource or ["configmaps"]),
    )
    parse_config(text, "the new config")
    if file == "-":
        sys.stdout.write(text)
        return
    try:
        with open(file, "x") as new_file:
            new_file.write(text)
    except OSError as error:
        raise Problem(f"{file}: {error.strerror}; choose another with -f") from None
    print(f"Wrote {file}. Try it with: nsgate sandbox -f {shlex.quote(file)}")


def schema() -> None:
    """Print the config's JSON Schema, for completion in an editor."""
    print(json.dumps(json_schema(), indent=2))
