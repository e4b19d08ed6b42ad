"""The report of an adoption, as data, as text for a terminal, and as files beside the config."""

import json
import textwrap
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import msgspec

from nsgate.core.base.errors import first_few
from nsgate.core.base.logs import printable
from nsgate.core.model import routes

WIDTH = 80


class AccountReport(msgspec.Struct, rename="camel"):
    """One of the operator's ServiceAccounts. The rules are described in a line for each set of verbs."""

    account: str
    adopted: bool
    confined: bool
    reads_all_secrets: bool
    reaches_secrets_in: list[str]  # namespaces that are neither members nor its alone
    routes: list[str]
    closed_routes: list[str]
    own_namespace: bool
    granted: list[str]
    cluster_wide: list[str]


class Report(msgspec.Struct, rename="camel"):
    scope: str
    adoption: str
    members: str
    on_demand: bool
    from_cluster: bool
    managed_by: list[str]
    profile: str | None
    accounts: list[AccountReport]
    unknown_kinds: list[str]
    drain_objects: list[str]
    drain_finalizers: list[str]
    warnings: list[str]
    config: str
    uses_own_crds: bool

    @property
    def open_routes(self) -> list[str]:
        return [name for name in routes.BY_NAME if any(name in account.routes for account in self.accounts)]

    @property
    def closed_routes(self) -> list[str]:
        return [name for name in routes.BY_NAME if any(name in account.closed_routes for account in self.accounts)]

    @property
    def has_grants(self) -> bool:
        return any(account.granted for account in self.accounts)

    @property
    def is_confined(self) -> bool:
        return all(account.confined for account in self.accounts)

    @property
    def verdict(self) -> str:
        """One line. It has the word "confined" only if that is true."""
        if self.is_confined and not self.has_grants:
            return "Confined: the operator is held to its own RoleBindings, and has no route out."
        if self.is_confined:
            return "Confined: the operator is held to its scope, and has no route out."
        if any(account.reads_all_secrets for account in self.accounts):
            return "Open: the operator can still read every Secret."
        if len(self.open_routes) == 1:
            return f"Scoped, but one route is open: {self.open_routes[0]}."
        if self.open_routes:
            return f"Scoped, but {len(self.open_routes)} routes are open."
        if elsewhere := sorted({name for account in self.accounts for name in account.reaches_secrets_in}):
            return f"Scoped, but it can also reach the Secrets of {first_few(elsewhere, 1)}."
        return "Open: the operator keeps rights in every namespace."


def as_json(report: Report) -> str:
    """By its apiVersion, `nsgate manifests -f DIRECTORY` tells the file from a config."""
    summary = {
        "verdict": report.verdict,
        "confined": report.is_confined,
        "openRoutes": report.open_routes,
        "closedRoutes": report.closed_routes,
    }
    about = {"apiVersion": "nsgate.dev/v1", "kind": "AdoptionReport"}
    return json.dumps({**summary, **msgspec.to_builtins(report), **about}, indent=2) + "\n"


def as_text(report: Report) -> str:
    sections = [[report.verdict], *_findings(report), *map(_account, report.accounts), _drain(report), _steps(report)]
    return "\n\n".join("\n".join(section) for section in sections) + "\n"


def wrapped(text: str, indent: str = "") -> list[str]:
    """Lines that fit a terminal. A name that is longer than a line stays whole, so that it can be copied."""
    hanging = indent + "  " if indent.isspace() else " " * len(indent)
    wrapper = textwrap.TextWrapper(WIDTH, indent, hanging, break_long_words=False, break_on_hyphens=False)
    return wrapper.wrap(printable(text))


def _findings(report: Report) -> Iterator[list[str]]:
    if report.open_routes:
        lines = ["Open routes:"]
        for name in report.open_routes:
            holders = ", ".join(account.account for account in report.accounts if name in account.routes)
            lines += wrapped(f"{name}: {holders} can {routes.BY_NAME[name].effect}.", "  - ")
        yield lines
    if report.warnings:
        yield ["Warnings:", *(line for warning in report.warnings for line in wrapped(f"{warning}.", "  - "))]
    if report.closed_routes:
        lines = ["Closed routes. If the operator needs one, keep it with --keep-route NAME:"]
        for name in report.closed_routes:
            lines += wrapped(f"{name}: it could {routes.BY_NAME[name].effect}.", "  - ")
        yield lines


def _account(account: AccountReport) -> list[str]:
    lines = wrapped(f"ServiceAccount {account.account}" + ("" if account.adopted else ", which is not adopted"))
    if account.granted:
        places = "the members and its own namespace" if account.own_namespace else "the members"
        lines.append(f"  Now only in {places}:")
        lines += [line for rule in account.granted for line in wrapped(rule, "    ")]
    if account.reaches_secrets_in:
        namespaces = ", ".join(account.reaches_secrets_in)
        lines += wrapped(f"By its own RoleBindings, it reaches the Secrets of {namespaces}.", "  ")
    if account.cluster_wide:
        lines.append("  Still cluster-wide:")
        lines += [line for rule in account.cluster_wide for line in wrapped(rule, "    ")]
    return lines


def _drain(report: Report) -> list[str]:
    if not report.has_grants:
        return wrapped(f"Scope {report.scope} only records the closed routes. Opting in gives the operator nothing.")
    sentences = [f"The members of scope {report.scope} are the namespaces {report.members}."]
    if report.drain_objects:
        sentences.append(f"One that opts out stays served while it holds {', '.join(report.drain_objects)}.")
        sentences.append("Add to drain.objects any other kind whose deletion makes the operator delete something.")
    else:
        sentences.append("One that opts out waits for no object, and the operator sees them deleted (drain.objects).")
    if report.drain_finalizers:
        sentences.append(f"It waits for the finalizers {', '.join(report.drain_finalizers)}.")
    else:
        sentences.append("If the operator puts finalizers on other kinds, list those under drain.finalizers.")
        sentences.append("For Secrets, also write {name: secrets, finalizers: true} under resources.")
    if report.profile:
        sentences.append(f"This follows the profile {report.profile}.")
    return wrapped(" ".join(sentences))


def _steps(report: Report) -> list[str]:
    apply_nsgate = f"Apply nsgate's manifests with {report.config} in the config"
    if not report.has_grants:
        steps = [f"{apply_nsgate}, for the policies."]
    else:
        members = "Opt in the namespaces that the operator serves today. `nsgate plan` names them."
        if report.on_demand:
            members = "Wait until `nsgate status` counts the members."
        steps = [f"{apply_nsgate}. The Pods wait for that.", members]
    flags = "--server-side --force-conflicts" if report.from_cluster else "--server-side"
    steps.append(f"Apply the operator's manifests with `kubectl apply {flags}`, and no -n.")
    if report.uses_own_crds:
        steps.append("If kubectl says that CRDs must be installed first, apply them again. They hold those CRDs too.")
    return ["Next:", *(line for number, step in enumerate(steps, 1) for line in wrapped(step, f"  {number}. "))]


def report_files(config_out: Path, adoption: str) -> tuple[Path, Path]:
    """Where the text goes, and where the JSON."""
    return config_out.with_name(f"{adoption}.report.txt"), config_out.with_name(f"{adoption}.report.json")


def save(report: Report, config_out: Path, *, with_json: bool) -> None:
    """Helm shows nothing of a post-renderer's stderr. A file that cannot be written becomes a warning."""
    if not config_out.is_file():
        return
    text_file, json_file = report_files(config_out, report.adoption)
    try:
        text_file.write_text(as_text(report), encoding="utf-8")
        if with_json or json_file.exists():
            json_file.write_text(as_json(report), encoding="utf-8")
    except OSError as error:
        report.warnings.append(f"The report could not be written to {error.filename}: {error.strerror}")


def originals_file(config_out: Path, adoption: str) -> Path:
    """It is no .yaml, which `nsgate manifests -f DIRECTORY` would read."""
    return config_out.with_name(f"{adoption}.before.txt")


def save_originals(report: Report, config_out: Path, manifests: str) -> None:
    """Keeps a running operator's objects as they were, for undoing the adoption."""
    try:
        originals_file(config_out, report.adoption).write_text(manifests, encoding="utf-8")
    except OSError as error:
        report.warnings.append(f"The objects as they were could not be written to {error.filename}: {error.strerror}")


def remove(config_out: Path, adoption: str) -> None:
    for file in report_files(config_out, adoption):
        with suppress(OSError):
            file.unlink()
