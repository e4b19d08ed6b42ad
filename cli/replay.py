"""`nsgate replay`, which runs saved admission reviews through the webhook's decisions. It needs no cluster."""

import json
import sys
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from nsgate.cli.flags import ConfigFiles, Format, Lists, Output, read_lists
from nsgate.core.base.errors import Problem
from nsgate.core.base.logs import printable
from nsgate.core.kube.selector import Labels, parse_labels
from nsgate.core.model.configfile import read_config
from nsgate.core.runtime.options import check_namespace

if TYPE_CHECKING:
    from nsgate.webhook.replay import Outcome


def replay(
    file: ConfigFiles,
    reviews: Annotated[
        list[str] | None,
        Argument(
            metavar="[FILE]...",
            help="Files or directories with AdmissionReviews, such as those of `nsgate webhook --record`. "
            "Default: stdin.",
        ),
    ] = None,
    namespace_labels: Annotated[
        str | None,
        Option(
            metavar="K=V,...",
            help="Suppose that each review's namespace has these labels. Default: the recorded labels, else none.",
        ),
    ] = None,
    lists: Lists = None,
    namespace: Annotated[
        str | None,
        Option(
            "--namespace",
            "-n",
            metavar="NAME",
            help="The namespace that nsgate runs in. Default: the recorded one, else nsgate-system.",
        ),
    ] = None,
    expect: Annotated[
        str | None,
        Option(
            metavar="PATH",
            help="Compare the answers with these saved responses or recordings, and exit with 1 if any differs.",
        ),
    ] = None,
    output: Output = Format.text,
) -> None:
    """Show what the webhook would answer to saved admission reviews."""
    from nsgate.webhook.expectations import Expectations
    from nsgate.webhook.replay import Assumptions
    from nsgate.webhook.replay import replay as replay_review
    from nsgate.webhook.saved import read_saved

    if not reviews and sys.stdin.isatty():
        raise Problem("name the files or folders that hold the reviews, or pipe them in")
    reviews = reviews or ["-"]
    if [*file, expect, *reviews].count("-") > 1:
        raise Problem("stdin can be read only once; give the others as files")
    labels = _read_labels(namespace_labels)
    config = read_config(*file)
    system_ns = namespace and check_namespace(namespace)
    assumptions = Assumptions(config, system_ns, labels, read_lists(lists, config.live_lists))
    expected = Expectations(read_saved([expect])) if expect else None
    complaints = 0

    def complain(message: str) -> None:
        nonlocal complaints
        complaints += 1
        sys.stdout.flush()  # keeps stdout and stderr in order when they go to one file
        print(printable(message), file=sys.stderr)

    for saved in read_saved(reviews):
        try:
            if isinstance(saved, Problem):
                raise saved
            outcome = replay_review(saved, assumptions)
        except Problem as error:
            complain(f"error: {error}")
            continue
        print(json.dumps(outcome.answer) if output == Format.json else _describe(outcome))
        if expected:
            for difference in expected.differences(outcome):
                complain(f"differs: {outcome.where}: {difference}")
    if expected:
        for where in expected.unused():
            complain(f"differs: {where}: no review has this response's uid")
        if complaints:
            complain(f"differences and errors: {complaints}")
    raise Exit(1 if complaints else 0)


def _read_labels(flag: str | None) -> Labels | None:
    if flag is None:
        return None
    try:
        return parse_labels(flag)
    except ValueError as error:
        raise Problem(f"--namespace-labels: {error}") from None


def _describe(outcome: "Outcome") -> str:
    """Returns one line for the request and its result, and indented lines for the details."""
    request = outcome.review.request
    verdict = outcome.verdict
    if verdict.refusal:
        result = "refused"
        details = verdict.refusal.split("\n")
    else:
        result = "allowed, with changes" if verdict.labels or verdict.unselected else "allowed, unchanged"
        details = _label_diff(outcome)
    warnings = [f"warning: {warning}" for warning in verdict.warnings]
    details += warnings or outcome.notes

    resource = "/".join(filter(None, (request.resource_name, request.sub_resource)))
    name = "/".join(filter(None, (request.namespace, request.object_name)))
    lines = [f"{outcome.where}: {request.operation} {resource} {name}: {result}"]
    lines += [f"  {detail}" for detail in details]
    return "\n".join(map(printable, lines))


def _label_diff(outcome: "Outcome") -> list[str]:
    """Returns the labels that the webhook removes and sets, as the lines of a diff."""
    submitted = outcome.review.request.new.labels
    lines = []
    for key, value in outcome.verdict.labels.items():
        if key in submitted:
            lines.append(f"- {key}={submitted[key]}")
        if value is not None:
            lines.append(f"+ {key}={value}")
    return lines
