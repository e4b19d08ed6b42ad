"""An audit as text and as JSON, and the sentences that the text shares with the page."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator

import msgspec

from nsgate.admin.audit.fixes import pod_security_fix
from nsgate.admin.audit.results import Audit, Finding, Fix, Verdict
from nsgate.core.base.errors import first_few
from nsgate.core.base.logs import printable
from nsgate.core.model import routes

PRIVILEGED_MEMBERS = "In these members Pod Security lets a Pod take its node, so a grant there is a way out"


def as_json(audit: Audit) -> str:
    return json.dumps(msgspec.to_builtins(audit), indent=2) + "\n"


def as_text(audit: Audit) -> str:
    """No line is wrapped, so that a command can be copied and grep finds an account."""
    blocks = [[headline(audit), f"Read from {audit.source}."]]
    if audit.unread:
        blocks.append(["Not read, and not counted as safe:", *(f"  {line}" for line in unread_lines(audit))])
    blocks += [list(_account_lines(finding, audit)) for finding in notable(audit)]
    if found := [route for route in routes.ROUTES if any(route.name in f.routes for f in audit.accounts)]:
        width = max(len(route.name) for route in found)
        blocks.append(["With a route, an account can:", *(f"  {r.name:{width}}  {r.effect}" for r in found)])
    if audit.privileged_members:
        members = [f"  {line}" for line in privileged_lines(audit)]
        blocks.append([f"{PRIVILEGED_MEMBERS}:", *members, *_fix_lines(pod_security_fix(audit.privileged_members))])
    blocks.append([f"{title}: {first_few([f.account for f in findings], 3)}" for title, findings in others(audit)])
    return "\n\n".join("\n".join(map(printable, block)) for block in blocks if block) + "\n"


def _account_lines(finding: Finding, audit: Audit) -> Iterator[str]:
    yield f"{finding.verdict.upper()}  {finding.account}: {reach_and_need(finding, audit)}"
    for title, value in details(finding):
        yield f"  {title + ':':11}{value}"
    for note in finding.notes:
        yield f"  {note}"
    for fix in finding.fixes:
        yield from _fix_lines(fix)


def _fix_lines(fix: Fix) -> list[str]:
    return [f"  {fix.advice}:", f"    {fix.command}"]


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def headline(audit: Audit) -> str:
    readers = sum(finding.reads_all_secrets for finding in audit.accounts)
    with_routes = sum(bool(finding.routes) for finding in audit.accounts)
    verdicts = Counter(finding.verdict for finding in audit.accounts)
    text = (
        f"Of {counted(len(audit.accounts), 'account')} in use, {readers} can read every Secret "
        f"and {with_routes} can take a route out."
    )
    if verdicts[Verdict.CONFINED] or verdicts[Verdict.DRIFTED]:
        text += f" Adopted and confined: {verdicts[Verdict.CONFINED]}. Drifted: {verdicts[Verdict.DRIFTED]}."
    return text if audit.complete else f"Incomplete, so there may be more. {text}"


def notable(audit: Audit) -> list[Finding]:
    """The accounts that get a section. One of which nothing at all is known is only named."""
    return [finding for finding in audit.accounts if finding.verdict != Verdict.LOCAL and not _is_blank(finding)]


def _is_blank(finding: Finding) -> bool:
    return finding.verdict == Verdict.UNKNOWN and not finding.notes and not finding.scope


def others(audit: Audit) -> Iterator[tuple[str, list[Finding]]]:
    """The accounts that get no section, under a title for each reason."""
    groups = {
        "Not judged, as their rights could not be read": list(filter(_is_blank, audit.accounts)),
        "No right in every namespace, and no route": [f for f in audit.accounts if f.verdict == Verdict.LOCAL],
        "Exposed, but used by no workload now": audit.unused,
        "Set apart as Kubernetes' own": audit.kubernetes,
        "Set apart as nsgate's own": audit.nsgate,
    }
    for title, findings in groups.items():
        if findings:
            yield f"{title} ({len(findings):,})", findings


def reach_and_need(finding: Finding, audit: Audit) -> str:
    """Such as "reads Secrets in 212 namespaces, has work in 4"."""
    if finding.reads_all_secrets:
        places = "every namespace" if audit.namespaces is None else counted(audit.namespaces, "namespace")
    else:
        is_whole = audit.complete and not audit.offline  # manifests hold no grant, and no other's RoleBinding
        places = ("" if is_whole else "at least ") + counted(len(finding.reads_secrets_in), "namespace")
        if not is_whole and not finding.reads_secrets_in:
            places = "no namespace that was seen"
    in_use = len(finding.namespaces_in_use)
    if audit.offline and not in_use:
        return f"reads Secrets in {places}"
    if finding.is_use_known and not audit.offline:
        return f"reads Secrets in {places}, has work in {in_use:,}"
    if in_use:
        return f"reads Secrets in {places}, has work in at least {in_use:,}"
    return f"reads Secrets in {places}; where it has work is not known"


def details(finding: Finding) -> Iterator[tuple[str, str]]:
    if finding.routes:
        yield "Routes", ", ".join(finding.routes)
    if finding.scope:
        yield "Scope", finding.scope
    if finding.workloads:
        yield "Runs", first_few(finding.workloads, 3)
    if finding.kinds:
        places = f", in {first_few(finding.namespaces_in_use)}" if finding.namespaces_in_use else ""
        yield "Works on", first_few(finding.kinds, 3) + places
    if finding.bindings:
        yield "Bound by", first_few(finding.bindings)


def unread_lines(audit: Audit) -> list[str]:
    """What failed for the same reason, and with the same effect, shares a line."""
    together: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    for unread in audit.unread:
        together[unread.reason, unread.effect].append(unread.what)
    return [f"{first_few(names, 10)}: {reason}. {effect}" for (reason, effect), names in together.items()]


def privileged_lines(audit: Audit) -> list[str]:
    together: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    for member in audit.privileged_members:
        together[", ".join(member.scopes), member.level or "not set"].append(member.namespace)
    return [f"{first_few(names, 20)} (scope {scopes}; level {level})" for (scopes, level), names in together.items()]
