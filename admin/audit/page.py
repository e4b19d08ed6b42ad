"""An audit as one HTML page that has no script and loads nothing.

The page is built as a tree of elements, so a name from the cluster can only ever be a text node.
"""

from importlib.resources import files
from xml.etree.ElementTree import Element, SubElement, tostring

from nsgate.admin.audit import report
from nsgate.admin.audit.fixes import pod_security_fix
from nsgate.admin.audit.results import Audit, Finding, Fix
from nsgate.core.base.logs import printable
from nsgate.core.model import routes

_POLICY = "default-src 'none'; style-src 'unsafe-inline'"


def as_html(audit: Audit) -> str:
    page = Element("html", lang="en")
    head = SubElement(page, "head")
    SubElement(head, "meta", charset="utf-8")
    SubElement(head, "meta", {"http-equiv": "Content-Security-Policy", "content": _POLICY})
    SubElement(head, "meta", name="viewport", content="width=device-width, initial-scale=1")
    _add(head, "title", f"nsgate audit of {audit.source}")
    SubElement(head, "style").text = files("nsgate.admin.audit").joinpath("page.css").read_text()

    body = SubElement(page, "body")
    _add(body, "p", f"nsgate audit of {audit.source}", "muted")
    _add(body, "h1", report.headline(audit))
    if audit.unread:
        _add_warning(body, "Not read, and not counted as safe", report.unread_lines(audit))
    findings = report.notable(audit)
    if findings:
        _add_picture(body, findings, audit)
    if audit.privileged_members:
        warning = _add_warning(body, report.PRIVILEGED_MEMBERS, report.privileged_lines(audit))
        _add_fix(warning, pod_security_fix(audit.privileged_members))
    for number, finding in enumerate(findings):
        _add_account(body, number, finding, audit)
    for title, others in report.others(audit):
        _add_others(body, title, others, audit)
    return f"<!doctype html>\n{tostring(page, encoding='unicode', method='html')}\n"


def _add(parent: Element, tag: str, text: str = "", style: str = "") -> Element:
    element = SubElement(parent, tag, {"class": style} if style else {})
    element.text = printable(text)
    return element


def _add_warning(body: Element, title: str, lines: list[str]) -> Element:
    section = _add(body, "section", style="warning")
    _add(section, "h2", title)
    listing = _add(section, "ul")
    for line in lines:
        _add(listing, "li", line)
    return section


def _add_picture(body: Element, findings: list[Finding], audit: Audit) -> None:
    """Two bars for each account, on one scale whose end is all namespaces."""
    section = _add(body, "section")
    _add(section, "h2", "Reach against need")
    legend = _add(section, "p", style="legend")
    _add(legend, "span", "Namespaces whose Secrets it reads", "reach")
    _add(legend, "span", "Namespaces in which it has work", "need")
    largest = max(max(len(finding.reads_secrets_in), len(finding.namespaces_in_use)) for finding in findings)
    scale = audit.namespaces or max(2 * largest, 10)  # with no count, "all" is drawn as clearly more than any other
    picture = _add(section, "div", style="picture")
    for number, finding in enumerate(findings):
        row = _add(picture, "div", style="row")
        _add(row, "a", finding.account).set("href", f"#account-{number}")
        _add(row, "span", finding.verdict, f"verdict {finding.verdict}")
        bars = _add(row, "div", style="bars")
        bars.attrib |= {"role": "img", "aria-label": report.reach_and_need(finding, audit)}
        if finding.reads_all_secrets:
            _add_bar(bars, "reach", 1, f"{audit.namespaces:,}" if audit.namespaces else "all")
        else:
            count = len(finding.reads_secrets_in)
            _add_bar(
                bars, "reach", count / scale, _figure(count, "none seen", is_whole=audit.complete and not audit.offline)
            )
        count = len(finding.namespaces_in_use)
        _add_bar(
            bars,
            "need",
            count / scale,
            _figure(count, "not known", is_whole=finding.is_use_known and not audit.offline),
        )
        _add(row, "span", report.counted(len(finding.routes), "route") if finding.routes else "", "routes")


def _figure(count: int, if_none: str, *, is_whole: bool) -> str:
    if is_whole:
        return f"{count:,}"
    return f"{count:,} or more" if count else if_none


def _add_bar(bars: Element, style: str, share: float, label: str) -> None:
    line = _add(bars, "div", style="line")
    if share:
        _add(line, "span", style=f"bar {style}").set("style", f"--share: {min(share, 1):.4f}")
    _add(line, "span", label)


def _add_account(body: Element, number: int, finding: Finding, audit: Audit) -> None:
    section = _add(body, "section", style="account")
    section.set("id", f"account-{number}")
    title = _add(section, "h2", f"{finding.account} ")
    _add(title, "span", finding.verdict, f"verdict {finding.verdict}")
    summary = report.reach_and_need(finding, audit)
    _add(section, "p", " ".join([f"{summary[0].upper()}{summary[1:]}.", *finding.notes]))
    facts = _add(section, "dl")
    for name, value in report.details(finding):
        _add(facts, "dt", name)
        if name != "Routes":
            _add(facts, "dd", value)
            continue
        listing = _add(facts, "dd")
        for route in finding.routes:
            _add(_add(listing, "div"), "b", route).tail = f": it can {routes.BY_NAME[route].effect}"
    for fix in finding.fixes:
        _add_fix(section, fix)


def _add_fix(section: Element, fix: Fix) -> None:
    _add(section, "p", f"{fix.advice}:")
    _add(section, "pre", fix.command)


def _add_others(body: Element, title: str, findings: list[Finding], audit: Audit) -> None:
    folded = _add(body, "details")
    _add(folded, "summary", title)
    listing = _add(folded, "ul")
    for finding in findings:
        with_routes = f". Routes: {', '.join(finding.routes)}" if finding.routes else ""
        _add(listing, "li", f"{finding.account}: {report.reach_and_need(finding, audit)}{with_routes}")
