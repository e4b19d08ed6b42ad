"""Words the report of an adoption for a terminal. For many users, this is the first output of nsgate that they read.

The most urgent comes first: the verdict, the rights that still lead out of the scope (open routes) and the warnings.
The steps to take come last.
"""

import textwrap

from nsgate.core.base.logs import printable
from nsgate.core.model import routes
from nsgate.deploy.adopt.report.model import AccountReport, Report

_WIDTH = 80
_BULLET = "  - "


def as_text(report: Report) -> str:
    sections = [[report.verdict], _open_routes(report), _warnings(report), _closed_routes(report)]
    sections += [_rights(account) for account in report.accounts]
    sections += [_membership(report), _next_steps(report)]
    paragraphs = ["\n".join(lines) for lines in sections if lines]
    return "\n\n".join(paragraphs) + "\n"


def wrapped(text: str, indent: str = "") -> list[str]:
    """Returns lines that fit a terminal. A name that is longer than a line stays whole, so that it can be copied."""
    hanging_indent = indent + "  " if indent.isspace() else " " * len(indent)
    wrapper = textwrap.TextWrapper(_WIDTH, indent, hanging_indent, break_long_words=False, break_on_hyphens=False)
    return wrapper.wrap(printable(text))


def _open_routes(report: Report) -> list[str]:
    if not report.open_routes:
        return []
    lines = ["Open routes. A route is a right by which the operator can get out of its scope:"]
    for name in report.open_routes:
        holders = ", ".join(account.account for account in report.accounts if name in account.routes)
        lines += wrapped(f"{name}: {holders} can {routes.BY_NAME[name].effect}.", _BULLET)
    return lines


def _warnings(report: Report) -> list[str]:
    if not report.warnings:
        return []
    lines = ["Warnings:"]
    for warning in report.warnings:
        lines += wrapped(f"{warning}.", _BULLET)
    return lines


def _closed_routes(report: Report) -> list[str]:
    if not report.closed_routes:
        return []
    lines = wrapped(
        "Closed routes. By these rights, the operator could have got out of its scope. "
        "If it cannot work without one of them, adopt it again with --keep-route NAME:"
    )
    for name in report.closed_routes:
        lines += wrapped(f"{name}: the operator could {routes.BY_NAME[name].effect}.", _BULLET)
    return lines


def _rights(account: AccountReport) -> list[str]:
    title = f"ServiceAccount {account.account}"
    if not account.adopted:
        title += ", which is not adopted"
    lines = wrapped(title)
    if account.granted:
        where = "the member namespaces and in its own" if account.own_namespace else "the member namespaces"
        lines.append(f"  Now has these rights only in {where}:")
        for rule in account.granted:
            lines += wrapped(rule, "    ")
    if account.reaches_secrets_in:
        namespaces = ", ".join(account.reaches_secrets_in)
        lines += wrapped(f"Can also reach the Secrets of {namespaces}, through RoleBindings in the manifests.", "  ")
    if account.cluster_wide:
        lines.append("  Still has these rights in the whole cluster:")
        for rule in account.cluster_wide:
            lines += wrapped(rule, "    ")
    return lines


def _membership(report: Report) -> list[str]:
    """Says which namespaces the operator serves, and what happens when one of them opts out."""
    if not report.has_grants:
        return wrapped(
            f"Scope {report.scope} only records the closed routes. "
            "The operator gets no rights in a namespace that opts in."
        )
    sentences = [f"The members of scope {report.scope} are the namespaces {report.members}."]
    if report.drain_objects:
        kinds = ", ".join(report.drain_objects)
        sentences += [
            f"A namespace that opts out stays served while it holds {kinds}.",
            "If the operator deletes something when an object of another kind disappears, "
            "add that kind to drain.objects in the config.",
        ]
    else:
        sentences += [
            "A namespace that opts out does not wait for its objects, as drain.objects in the config lists no kind.",
            "To the operator, those objects then look deleted.",
        ]
    if report.drain_finalizers:
        finalizers = ", ".join(report.drain_finalizers)
        sentences.append(f"Such a namespace waits for the finalizers {finalizers}.")
    else:
        sentences += [
            "If the operator puts finalizers on other kinds, list those finalizers under drain.finalizers.",
            "If it puts them on Secrets, also add {name: secrets, finalizers: true} under resources.",
        ]
    if report.profile:
        sentences.append(f"These settings come from nsgate's profile {report.profile}.")
    return wrapped(" ".join(sentences))


def _next_steps(report: Report) -> list[str]:
    apply_nsgate = f"Run `nsgate manifests` with {report.config} among the config files, and apply its output."
    if not report.has_grants:
        steps = [f"{apply_nsgate} That installs the policies which close the routes."]
    else:
        steps = [f"{apply_nsgate} The operator's new Pods cannot start before that."]
        if report.on_demand and not report.needs_label:
            steps.append("Wait until `nsgate status` shows that the scope has its members.")
        else:
            steps.append("Opt in the namespaces that the operator serves today. `nsgate plan` names them.")

    flags = "--server-side --force-conflicts" if report.from_cluster else "--server-side"
    steps.append(f"Apply the manifests that `adopt` has printed, with `kubectl apply {flags}`. Do not pass -n.")
    if report.uses_own_crds:
        steps.append(
            "If kubectl says that CRDs must be installed first, apply the same manifests again. "
            "The first run has installed those CRDs."
        )
    lines = ["Next:"]
    for number, step in enumerate(steps, 1):
        lines += wrapped(step, f"  {number}. ")
    return lines
