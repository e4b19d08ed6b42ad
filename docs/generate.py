"""Writes the reference pages that come from the source: the config's keys, the commands, and the metrics.

`make reference` runs this script, and a unit test fails while a page differs from what it would write.
"""

import ast
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import typer.main
import yaml

from nsgate.cli import app
from nsgate.core.model.config import Config

ROOT = Path(__file__).parent.parent
NOTICE = "<!-- Written by docs/generate.py. Change the source that it reads, and run `make reference`. -->"

Schema = dict[str, Any]


def escaped(text: str) -> str:
    """Puts a description on one line, and keeps Markdown from interpreting what stands outside its code spans."""
    pieces = re.split(r"(`[^`]*`)", " ".join(text.split()))
    for index in range(0, len(pieces), 2):
        pieces[index] = re.sub(r"([*<~])", r"\\\1", pieces[index])
    return "".join(pieces)


def table(heading: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = ["| " + " | ".join(heading) + " |", "|---" * len(heading) + "|"]
    for row in rows:
        cells = [cell.replace("|", r"\|") for cell in row]
        lines.append("| " + " | ".join(cells) + " |")
    return "\n".join(lines)


def code(value: object) -> str:
    """A value as a user would type it, in a code span."""
    return f"`{value if isinstance(value, str) else json.dumps(value)}`"


def link_to_heading(text: str, heading: str) -> str:
    anchor = heading.lower().replace(".", "").replace(" ", "-")
    return f"[{text}](#{anchor})"


# The config

CONFIG_INTRODUCTION = """\
# Config

This page lists every key of nsgate's config. [Config files](config-files.md) has an example and the file's format, and
[the glossary](../concepts/glossary.md) explains the words. For the rules behind the keys, see
[membership](membership.md), [tagging](tagging.md), [grants](grants.md), [drains](drains.md), [shards](shards.md),
[handlers](handlers.md), [decorators](decorators.md) and [other clusters](clusters.md)."""

# Other projects define these models, so the page names them and does not list their keys.
FOREIGN_MODELS = {"LabelSelector": "label selector", "Manifest": "[manifest](decorators.md#the-manifest)"}
TYPE_NAMES = {"string": "text", "integer": "number", "boolean": "boolean", "object": "mapping"}


class ConfigPage:
    """Describes each model of the config once, under the path of the first key that holds such a model."""

    def __init__(self) -> None:
        self._root = Config.model_json_schema()
        self._paths: dict[str, str] = {}  # by the name of the model

    def text(self) -> str:
        return "\n\n".join([CONFIG_INTRODUCTION, *self._sections(self._root, "")])

    def _sections(self, model: Schema, path: str) -> Iterator[str]:
        """Yields the section of one model, and then those of the models that it is the first to hold."""
        known_before = set(self._paths)
        rows = []
        for key, field in model["properties"].items():
            default = "required" if key in model.get("required", ()) else self._default(field)
            value = self._value(field, f"{path}.{key}" if path else key)
            rows.append((code(key), value, default, escaped(field["description"])))
        nested_models = [name for name in self._paths if name not in known_before]

        yield f"## {code(path) if path else 'The top level'}"
        yield escaped(model["description"])
        yield table(("Key", "Value", "Default", "Meaning"), rows)
        for name in nested_models:
            yield from self._sections(self._root["$defs"][name], self._paths[name])

    def _default(self, field: Schema) -> str:
        default = field.get("default")
        return "" if default in (None, [], {}, "") else code(default)

    def _value(self, field: Schema, path: str) -> str:
        """Says in words what a key takes."""
        if "$ref" in field:
            name = field["$ref"].rpartition("/")[2]
            if name in FOREIGN_MODELS:
                return FOREIGN_MODELS[name]
            return link_to_heading("mapping", self._paths.setdefault(name, path))
        if "anyOf" in field:
            forms = [form for form in field["anyOf"] if form.get("type") != "null"]
            return " or ".join(self._value(form, path) for form in forms)
        if "const" in field:
            return code(field["const"])
        if "enum" in field:
            return " or ".join(code(choice) for choice in field["enum"])
        if field["type"] == "array":
            return f"list of {self._value(field['items'], path)}"
        if isinstance(field["type"], list):
            return " or ".join(TYPE_NAMES[name] for name in field["type"])
        return TYPE_NAMES[field["type"]]


# The commands. typer does not export the types of its commands and parameters, so they are `Any` here.

COMMANDS_INTRODUCTION = """\
# Commands

This page lists every command of `nsgate`, with the text that `--help` prints. Each command also runs as
`kubectl nsgate`. [The guides](../README.md#guides) show the commands in use."""


def leaf_commands(group: Any, prefix: str) -> Iterator[tuple[str, Any]]:
    """Yields each command that can be run, with its full name."""
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from leaf_commands(command, f"{prefix} {name}")
        else:
            yield f"{prefix} {name}", command


def is_argument(parameter: Any) -> bool:
    return bool(parameter.param_type_name == "argument")


def spelling(parameter: Any) -> str:
    """How a user writes an argument or a flag, such as `--file FILE`."""
    placeholder = parameter.metavar or parameter.name.upper()
    if is_argument(parameter):
        return str(placeholder)
    names = ", ".join([*parameter.opts, *parameter.secondary_opts])
    return names if parameter.is_flag else f"{names} {placeholder}"


def meaning(parameter: Any) -> str:
    sentences = [escaped(parameter.help or "")]
    if parameter.required and not is_argument(parameter):
        sentences.append("Required.")
    if parameter.default:
        sentences.append(f"Default: {code(parameter.default)}.")
    if parameter.envvar:
        sentences.append(f"Variable: {code(parameter.envvar)}.")
    return " ".join(sentences).strip()


def command_section(name: str, command: Any) -> Iterator[str]:
    yield f"## `{name}`"
    for paragraph in command.help.split("\n\n"):
        yield escaped(paragraph)
    arguments = [spelling(parameter) for parameter in command.params if is_argument(parameter)]
    if arguments:
        yield f"Usage: `{name} {' '.join(arguments)}`"
    if command.params:
        parameters = sorted(command.params, key=is_argument, reverse=True)
        rows = [(code(spelling(parameter)), meaning(parameter)) for parameter in parameters]
        yield table(("Argument or flag" if arguments else "Flag", "Meaning"), rows)


def commands_page() -> str:
    commands = dict(leaf_commands(typer.main.get_command(app), "nsgate"))
    overview = []
    sections: list[str] = []
    for name, command in commands.items():
        summary = command.help.partition("\n\n")[0]
        overview.append((link_to_heading(code(name), name), escaped(summary)))
        sections.extend(command_section(name, command))
    return "\n\n".join([COMMANDS_INTRODUCTION, table(("Command", "What it does"), overview), *sections])


# The metrics. They are read from the source text, because some exist only while a process is being scraped.

METRICS_INTRODUCTION = """\
# Metrics and alerts

This page lists the Prometheus metrics of nsgate's processes, and the alerts that come with them. Every process serves
`/metrics` on port 8080. No label names a namespace or an object."""

ALERTS_INTRODUCTION = """\
## Alerts

[deploy/alerts.yaml](../../deploy/alerts.yaml) has these rules, and `make interop` tests them with promtool. No alert
fires for a process that the install does not have."""

# Each heading of the page, with the folder whose metrics go under it.
METRIC_GROUPS = {
    "Every process": "core",
    "The keeper": "keeper",
    "The proxy": "proxy",
    "The webhook": "webhook",
    "The proxy and the webhook": "certs",
    "The controller": "controller",
    "The decorator": "decorator",
    "Any process with shards": "core/sharding",
}
METRIC_CLASS = re.compile(r"(Counter|Gauge|Histogram)(MetricFamily)?")


def source_files(folder: str) -> list[Path]:
    """The modules under a folder, less those in a subfolder that has a heading of its own."""
    files = set((ROOT / folder).rglob("*.py"))
    for other_folder in METRIC_GROUPS.values():
        if other_folder.startswith(f"{folder}/"):
            files -= set((ROOT / other_folder).rglob("*.py"))
    return sorted(files)


def metrics_in(file: Path) -> Iterator[tuple[str, str, str, str]]:
    """Yields the table's row for each metric that a module defines."""
    for call in ast.walk(ast.parse(file.read_text())):
        if not isinstance(call, ast.Call):
            continue
        metric_class = METRIC_CLASS.fullmatch(ast.unparse(call.func))
        if not metric_class or len(call.args) < 2:  # collections.Counter has at most one argument
            continue
        label_lists = call.args[2:] + [word.value for word in call.keywords if word.arg in ("labels", "labelnames")]
        labels = ast.literal_eval(label_lists[0]) if label_lists else []
        name = ast.literal_eval(call.args[0])
        metric_type = metric_class[1].lower()
        if metric_type == "counter":
            name += "_total"
        yield code(name), metric_type, ", ".join(map(code, labels)), escaped(ast.literal_eval(call.args[1]))


def alerts_table() -> str:
    rows = []
    for group in yaml.safe_load((ROOT / "deploy/alerts.yaml").read_text())["groups"]:
        for rule in group["rules"]:
            summary = re.sub(r"\{\{ \$labels\.(\w+) }}", lambda label: label[1].upper(), rule["annotations"]["summary"])
            rows.append((code(rule["alert"]), rule.get("for", ""), escaped(summary)))
    return table(("Alert", "Fires after", "Summary"), rows)


def metrics_page() -> str:
    parts = [METRICS_INTRODUCTION]
    for heading, folder in METRIC_GROUPS.items():
        rows: list[tuple[str, str, str, str]] = []
        for file in source_files(folder):
            rows.extend(metrics_in(file))
        parts += [f"## {heading}", table(("Metric", "Type", "Labels", "Meaning"), sorted(rows))]
    return "\n\n".join([*parts, ALERTS_INTRODUCTION, alerts_table()])


def pages() -> dict[Path, str]:
    """The text that each generated page should have."""
    texts = {"config.md": ConfigPage().text(), "commands.md": commands_page(), "metrics.md": metrics_page()}
    return {ROOT / "docs/reference" / name: f"{NOTICE}\n\n{text}\n" for name, text in texts.items()}


if __name__ == "__main__":
    for page, text in pages().items():
        page.write_text(text)
