"""The commands that need no cluster."""

import json
import shlex
import sys
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

from nsgate.cli.flags import ConfigFiles, Format, Lists, Output, read_list
from nsgate.core.base.errors import Problem
from nsgate.core.base.logs import printable
from nsgate.core.kube.selector import parse_labels
from nsgate.core.model.configfile import json_schema, parse_config, read_config
from nsgate.core.runtime.options import check_namespace

if TYPE_CHECKING:
    from nsgate.webhook.replay import Outcome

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


def replay(
    file: ConfigFiles,
    reviews: Annotated[
        list[str] | None, Argument(metavar="[FILE]...", help='Files or folders; "-" or nothing for stdin.')
    ] = None,
    namespace_labels: Annotated[
        str | None,
        Option(metavar="K=V,...", help="The labels of each review's namespace. Default: as recorded, else none."),
    ] = None,
    lists: Lists = None,
    namespace: Annotated[
        str | None, Option("--namespace", "-n", help="nsgate's own. Default: as recorded, else nsgate-system.")
    ] = None,
    expect: Annotated[
        str | None, Option(metavar="PATH", help="Saved responses or recordings. Any difference exits with 1.")
    ] = None,
    output: Output = Format.text,
) -> None:
    """Run saved admission reviews through the webhook's decisions."""
    from nsgate.webhook.expectations import Expectations
    from nsgate.webhook.replay import Assumptions
    from nsgate.webhook.replay import replay as run
    from nsgate.webhook.saved import read_saved

    if not reviews and sys.stdin.isatty():
        raise Problem("name the files or folders that hold the reviews, or pipe them in")
    reviews = reviews or ["-"]
    if [*file, expect, *reviews].count("-") > 1:
        raise Problem("stdin can be read only once; give the others as files")
    try:
        labels = None if namespace_labels is None else parse_labels(namespace_labels)
    except ValueError as error:
        raise Problem(f"--namespace-labels: {error}") from None
    config = read_config(*file)
    system_ns = namespace and check_namespace(namespace)
    setting = Assumptions(config, system_ns, labels, dict(read_list(each, config.live_lists) for each in lists or ()))
    expected = Expectations(read_saved([expect])) if expect else None
    complaints = 0

    def complain(message: str) -> None:
        nonlocal complaints
        complaints += 1
        sys.stdout.flush()
        print(printable(message), file=sys.stderr)

    for saved in read_saved(reviews):
        try:
            if isinstance(saved, Problem):
                raise saved
            outcome = run(saved, setting)
        except Problem as error:
            complain(f"error: {error}")
            continue
        print(json.dumps(outcome.answer) if output == Format.json else _describe(outcome))
        for difference in expected.differences(outcome) if expected else ():
            complain(f"differs: {outcome.where}: {difference}")
    for where in expected.unused() if expected else ():
        complain(f"differs: {where}: no review has this response's uid")
    if expected and complaints:
        complain(f"differences and errors: {complaints}")
    raise Exit(1 if complaints else 0)


def _describe(outcome: "Outcome") -> str:
    request, verdict = outcome.review.request, outcome.verdict
    resource = "/".join(filter(None, (request.resource_name, request.sub_resource)))
    name = "/".join(filter(None, (request.namespace, request.object_name)))
    changed = verdict.labels or verdict.unselected
    result = "refused" if verdict.refusal else "allowed, with changes" if changed else "allowed, unchanged"
    details = verdict.refusal.split("\n") if verdict.refusal else []
    for key, value in () if verdict.refusal else verdict.labels.items():
        if key in request.new.labels:
            details.append(f"- {key}={request.new.labels[key]}")
        if value is not None:
            details.append(f"+ {key}={value}")
    details += [f"warning: {warning}" for warning in verdict.warnings] or outcome.notes
    lines = [f"{outcome.where}: {request.operation} {resource} {name}: {result}", *(f"  {each}" for each in details)]
    return "\n".join(map(printable, lines))


def init(
    file: Annotated[str, Option("--file", "-f", metavar="FILE", help='Where to write, or "-".')] = "config.yaml",
    scope: Annotated[str, Option(help="The first scope's name.")] = "my-operator",
    resource: Annotated[list[str] | None, Option(help="As plural.group. May be repeated. Default: configmaps.")] = None,
) -> None:
    """Write a starting config."""
    selector = json.dumps(f"nsgate.dev/{scope}=true")
    text = _STARTER.format(name=json.dumps(scope), selector=selector, resources=json.dumps(resource or ["configmaps"]))
    parse_config(text, "the new config")
    if file == "-":
        sys.stdout.write(text)
        return
    try:
        with open(file, "x") as new:
            new.write(text)
    except OSError as error:
        raise Problem(f"{file}: {error.strerror}; choose another with -f") from None
    print(f"Wrote {file}. Try it with: nsgate sandbox -f {shlex.quote(file)}")


def schema() -> None:
    """Print the config's JSON Schema, for editors."""
    print(json.dumps(json_schema(), indent=2))


COMMANDS: list[Any] = [init, schema, replay]
