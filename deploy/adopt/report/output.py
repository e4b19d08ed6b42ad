"""Turns the report into JSON, and writes and removes the report's files beside the config.

The report is saved as well as printed, because Helm shows nothing of a post-renderer's stderr.
"""

import json
from contextlib import suppress
from pathlib import Path

import msgspec

from nsgate.deploy.adopt.report.model import Report
from nsgate.deploy.adopt.report.text import as_text


def as_json(report: Report) -> str:
    document = {
        "verdict": report.verdict,
        "confined": report.is_confined,
        "openRoutes": report.open_routes,
        "closedRoutes": report.closed_routes,
        "unknownRoles": report.unknown_roles,
        **msgspec.to_builtins(report),
        # By these two keys, `nsgate manifests -f DIRECTORY` tells the saved report from a config.
        "apiVersion": "nsgate.dev/v1",
        "kind": "AdoptionReport",
    }
    return json.dumps(document, indent=2) + "\n"


def save(report: Report, config_out: Path, *, with_json: bool) -> None:
    """Writes the report beside the config. A file that cannot be written becomes a warning in the report."""
    if not config_out.is_file():
        return
    text_file, json_file = _report_files(config_out, report.adoption)
    try:
        text_file.write_text(as_text(report), encoding="utf-8")
        if with_json or json_file.exists():
            json_file.write_text(as_json(report), encoding="utf-8")
    except OSError as error:
        report.warnings.append(f"The report could not be written to {error.filename}: {error.strerror}")


def remove_reports(config_out: Path, adoption: str) -> None:
    for file in _report_files(config_out, adoption):
        with suppress(OSError):
            file.unlink()


def _report_files(config_out: Path, adoption: str) -> tuple[Path, Path]:
    """Returns the paths of the text report and of the JSON report."""
    return config_out.with_name(f"{adoption}.report.txt"), config_out.with_name(f"{adoption}.report.json")
