"""Prints an Audit as one HTML page, for `-o html`. The page has no script and loads nothing.

The page is built as a tree of elements, so a name from the cluster can only ever be a text node.
"""

from importlib.resources import files
from xml.etree.ElementTree import Element, SubElement, tostring

from nsgate.admin.audit import report
from nsgate.admin.audit.fixes import pod_security_fix
from nsgate.admin.audit.results import AccountResult, Audit, Fix
from nsgate.core.base.logs import printable
from nsgate.core.model import routes

_CONTENT_SECURITY_POLICY = "default-src 'none'; style-src 'unsafe-inline'"


def as_html(audit: Audit) -> str:
    page = Element("html", lang="en")
    head = SubElement(page, "head")
    SubElement(head, "meta", charset="utf-8")
    SubElement(head, "meta", {"http-equiv": "Content-Security-Policy", "content": _CONTENT_SECURITY_POLICY})
    SubElement(head, "meta", name="viewport", content="width=device-width, initial-scale=1")
    _add(head, "title", f"nsgate audit of {audit.source}")
    SubElement(head, "style").text = files("nsgate.admin.audit").joinpath("page.css").read_text()

    body = SubElement(page, "body")
    _add(body, "p", f"nsgate audit of {audit.source}", "muted")
    _add(body, "h1", report.headline(audit))
    if audit.unread:
        _add_warning(body, report.UNREAD_TITLE, report.unread_lines(audit))
    results = report.accounts_with_section(audit)
    if results:
        _add_chart(body, results, audit)
    if audit.privileged_members:
        warning = _add_warning(body, report.PRIVILEGED_MEMBERS_TITLE, report.privileged_lines(audit))
        _add_fix(warning, pod_security_fix(audit.privileged_members))
    for number, result in enumerate(results):
        _add_account(body, number, result, audit)
    for title, others in report.other_accounts(audit):
        _add_others(body, title, others, audit)
    return f"<!doctype html>\n{tostring(page, encoding='unicode', method='html')}\n"


def _add(parent: Element, tag: str, text: str = "", css_class: str = "") -> Element:
    """Appends an element with some text, and returns the element."""
    element = SubElement(parent, tag, {"class": css_class} if css_class else {})
    element.text = printable(text)
    return element


def _add_warning(body: Element, title: str, lines: list[str]) -> Element:
    section = _add(body, "section", css_class="warning")
    _add(section, "h2", title)
    listing = _add(section, "ul")
    for line in lines:
        _add(listing, "li", line)
    return section


def _add_chart(body: Element, results: list[AccountResult], audit: Audit) -> None:
    """Draws the bar chart, with two bars for each account. A bar of full length means all namespaces."""
    section = _add(body, "section")
    _add(section, "h2", "Reach against need")
    legend = _add(section, "p", css_class="legend")
    _add(legend, "span", "Namespaces whose Secrets it reads", "reach")
    _add(legend, "span", "Namespaces in which it has work", "need")
    scale = audit.namespaces or _guess_scale(results)
    picture = _add(section, "div", css_class="picture")
    for number, result in enumerate(results):
        row = _add(picture, "div", css_class="row")
        link = _add(row, "a", result.account)
        link.set("href", f"#account-{number}")
        _add(row, "span", result.verdict, f"verdict {result.verdict}")
        _add_bars(row, result, audit, scale)
        route_count = report.counted(len(result.routes), "route") if result.routes else ""
        _add(row, "span", route_count, "routes")


def _guess_scale(results: list[AccountResult]) -> int:
    """Returns the count that a full bar means when the namespaces were not counted: well above any in the chart."""
    counts = [max(len(result.reads_secrets_in), len(result.namespaces_in_use)) for result in results]
    return max(2 * max(counts), 10)


def _add_bars(row: Element, result: AccountResult, audit: Audit, scale: int) -> None:
    bars = _add(row, "div", css_class="bars")
    bars.attrib |= {"role": "img", "aria-label": report.reach_and_need(result, audit)}
    if result.reads_all_secrets:
        _add_bar(bars, "reach", share=1, label=f"{audit.namespaces:,}" if audit.namespaces else "all")
    else:
        readable = len(result.reads_secrets_in)
        label = _bar_label(readable, "none seen", is_exact=audit.knows_all_role_bindings)
        _add_bar(bars, "reach", readable / scale, label)
    in_use = len(result.namespaces_in_use)
    label = _bar_label(in_use, "not known", is_exact=audit.knows_all_work_of(result))
    _add_bar(bars, "need", in_use / scale, label)


def _bar_label(count: int, if_none: str, *, is_exact: bool) -> str:
    if is_exact:
        return f"{count:,}"
    return f"{count:,} or more" if count else if_none


def _add_bar(bars: Element, css_class: str, share: float, label: str) -> None:
    line = _add(bars, "div", css_class="line")
    if share:
        bar = _add(line, "span", css_class=f"bar {css_class}")
        bar.set("style", f"--share: {min(share, 1):.4f}")
    _add(line, "span", label)


def _add_account(body: Element, number: int, result: AccountResult, audit: Audit) -> None:
    section = _add(body, "section", css_class="account")
    section.set("id", f"account-{number}")
    title = _add(section, "h2", f"{result.account} ")
    _add(title, "span", result.verdict, f"verdict {result.verdict}")
    summary = report.reach_and_need(result, audit)
    first_sentence = f"{summary[0].upper()}{summary[1:]}."
    _add(section, "p", " ".join([first_sentence, *result.notes]))
    facts = _add(section, "dl")
    for name, value in report.details(result):
        _add(facts, "dt", name)
        if name != "Routes":
            _add(facts, "dd", value)
            continue
        listing = _add(facts, "dd")
        for route in result.routes:
            line = _add(listing, "div")
            bold_name = _add(line, "b", route)
            bold_name.tail = f": it can {routes.BY_NAME[route].effect}"
    for fix in result.fixes:
        _add_fix(section, fix)


def _add_fix(section: Element, fix: Fix) -> None:
    _add(section, "p", f"{fix.advice}:")
    _add(section, "pre", fix.command)


def _add_others(body: Element, title: str, results: list[AccountResult], audit: Audit) -> None:
    folded = _add(body, "details")
    _add(folded, "summary", title)
    listing = _add(folded, "ul")
    for result in results:
        with_routes = f". Routes: {', '.join(result.routes)}" if result.routes else ""
        _add(listing, "li", f"{result.account}: {report.reach_and_need(result, audit)}{with_routes}")
