"""Prints an Audit as text or as JSON. The HTML page uses the same sentences, so they are public functions here."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator

import msgspec

from nsgate.admin.audit.fixes import pod_security_fix
from nsgate.admin.audit.results import AccountResult, Audit, Fix, Verdict
from nsgate.core.base.errors import first_few
from nsgate.core.base.logs import printable
from nsgate.core.model import routes

UNREAD_TITLE = "Not read, and not counted as safe"
PRIVILEGED_MEMBERS_TITLE = "In these members Pod Security lets a Pod take its node, so a grant there is a way out"


def as_json(audit: Audit) -> str:
    return json.dumps(msgspec.to_builtins(audit), indent=2) + "\n"


def as_text(audit: Audit) -> str:
    """No line is wrapped, so that a command can be copied and grep finds an account."""
    paragraphs = [[headline(audit), f"Read from {audit.source}."]]
    if audit.unread:
        paragraphs.append([f"{UNREAD_TITLE}:", *_indented(unread_lines(audit))])
    for result in accounts_with_section(audit):
        paragraphs.append(list(_account_lines(result, audit)))
    paragraphs.append(_route_legend(audit))
    if audit.privileged_members:
        fix = pod_security_fix(audit.privileged_members)
        paragraphs.append([f"{PRIVILEGED_MEMBERS_TITLE}:", *_indented(privileged_lines(audit)), *_fix_lines(fix)])
    paragraphs.append(list(_other_account_lines(audit)))
    texts = ["\n".join(map(printable, lines)) for lines in paragraphs if lines]
    return "\n\n".join(texts) + "\n"


def _account_lines(result: AccountResult, audit: Audit) -> Iterator[str]:
    yield f"{result.verdict.upper()}  {result.account}: {reach_and_need(result, audit)}"
    for title, value in details(result):
        yield f"  {title + ':':11}{value}"
    yield from _indented(result.notes)
    for fix in result.fixes:
        yield from _fix_lines(fix)


def _route_legend(audit: Audit) -> list[str]:
    """Says what each route in the report allows."""
    names = {name for result in audit.accounts for name in result.routes}
    if not names:
        return []
    width = max(map(len, names))
    lines = [f"{route.name:{width}}  {route.effect}" for route in routes.ROUTES if route.name in names]
    return ["With a route, an account can:", *_indented(lines)]


def _other_account_lines(audit: Audit) -> Iterator[str]:
    for title, results in other_accounts(audit):
        names = [result.account for result in results]
        yield f"{title}: {first_few(names, 3)}"


def _fix_lines(fix: Fix) -> list[str]:
    return [f"  {fix.advice}:", f"    {fix.command}"]


def _indented(lines: list[str]) -> list[str]:
    return [f"  {line}" for line in lines]


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def headline(audit: Audit) -> str:
    readers = sum(result.reads_all_secrets for result in audit.accounts)
    with_routes = sum(bool(result.routes) for result in audit.accounts)
    verdicts = Counter(result.verdict for result in audit.accounts)
    text = (
        f"Of {counted(len(audit.accounts), 'account')} in use, {readers} can read every Secret "
        f"and {with_routes} can take a route out."
    )
    if verdicts[Verdict.CONFINED] or verdicts[Verdict.DRIFTED]:
        text += f" Adopted and confined: {verdicts[Verdict.CONFINED]}. Drifted: {verdicts[Verdict.DRIFTED]}."
    return text if audit.complete else f"Incomplete, so there may be more. {text}"


def accounts_with_section(audit: Audit) -> list[AccountResult]:
    """Returns the accounts that are shown in detail. The others are only named."""
    return [result for result in audit.accounts if result.verdict != Verdict.LOCAL and not _is_nothing_known(result)]


def _is_nothing_known(result: AccountResult) -> bool:
    return result.verdict == Verdict.UNKNOWN and not result.notes and not result.scope


def other_accounts(audit: Audit) -> Iterator[tuple[str, list[AccountResult]]]:
    """Yields the accounts that get no section, in groups, each with a title that gives the reason."""
    local = [result for result in audit.accounts if result.verdict == Verdict.LOCAL]
    groups = {
        "Not judged, as their rights could not be read": list(filter(_is_nothing_known, audit.accounts)),
        "No right in every namespace, and no route": local,
        "Exposed, but used by no workload now": audit.unused,
        "Set apart as Kubernetes' own": audit.kubernetes,
        "Set apart as nsgate's own": audit.nsgate,
    }
    for title, results in groups.items():
        if results:
            yield f"{title} ({len(results):,})", results


def reach_and_need(result: AccountResult, audit: Audit) -> str:
    """Sums an account up in words such as "reads Secrets in 212 namespaces, has work in 4"."""
    reach = f"reads Secrets in {_where_it_reads_secrets(result, audit)}"
    in_use = len(result.namespaces_in_use)
    if audit.knows_all_work_of(result):
        return f"{reach}, has work in {in_use:,}"
    if in_use:
        return f"{reach}, has work in at least {in_use:,}"
    return reach if audit.offline else f"{reach}; where it has work is not known"


def _where_it_reads_secrets(result: AccountResult, audit: Audit) -> str:
    if result.reads_all_secrets:
        return "every namespace" if audit.namespaces is None else counted(audit.namespaces, "namespace")
    namespaces = counted(len(result.reads_secrets_in), "namespace")
    if audit.knows_all_role_bindings:
        return namespaces
    return f"at least {namespaces}" if result.reads_secrets_in else "no namespace that was seen"


def details(result: AccountResult) -> Iterator[tuple[str, str]]:
    """Yields the facts about an account, each as a title and a text."""
    if result.routes:
        yield "Routes", ", ".join(result.routes)
    if result.scope:
        yield "Scope", result.scope
    if result.workloads:
        yield "Runs", first_few(result.workloads, 3)
    if result.kinds:
        where = f", in {first_few(result.namespaces_in_use)}" if result.namespaces_in_use else ""
        yield "Works on", first_few(result.kinds, 3) + where
    if result.bindings:
        yield "Bound by", first_few(result.bindings)


def unread_lines(audit: Audit) -> list[str]:
    """Says what could not be read. Things that failed for the same reason, and with the same effect, share a line."""
    groups: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    for unread in audit.unread:
        groups[unread.reason, unread.effect].append(unread.what)
    return [f"{first_few(names, 10)}: {reason}. {effect}" for (reason, effect), names in groups.items()]


def privileged_lines(audit: Audit) -> list[str]:
    """Names the members that allow privileged Pods. Those with the same scopes and the same level share a line."""
    groups: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    for member in audit.privileged_members:
        groups[", ".join(member.scopes), member.level or "not set"].append(member.namespace)
    return [f"{first_few(names, 20)} (scope {scopes}; level {level})" for (scopes, level), names in groups.items()]
