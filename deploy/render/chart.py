"""Writes an install as a Helm chart, for `nsgate chart`.

The chart holds the same objects as `nsgate manifests` prints, with a Helm template wherever a value such as the image
goes (see `slots.py`). No YAML library writes templates, so this module writes the YAML line by line.
"""

import hashlib
import json
import re
from collections.abc import Iterable, Iterator
from importlib.metadata import version
from pathlib import Path
from typing import Any

import yaml

from nsgate.core.base.errors import Problem
from nsgate.core.base.yamlio import Json, dump_yaml
from nsgate.core.model.config import Config
from nsgate.core.model.configfile import dump_config
from nsgate.deploy.render import cert_manager
from nsgate.deploy.render.manifests import Certificates, objects_with_slots
from nsgate.deploy.render.slots import If, Labels, Value, with_users_labels
from nsgate.deploy.render.uninstall_hook import uninstall_hook
from nsgate.deploy.render.values import Values

_HEADER = "# Written by `nsgate chart`. Change the config, and run that again.\n"
_SERVES_V1_POLICIES = '.Capabilities.APIVersions.Has "admissionregistration.k8s.io/v1/MutatingAdmissionPolicy"'
_PLAIN_KEY = re.compile(r"[A-Za-z][-\w./]{3,}")  # a shorter key is quoted, as YAML may read it as a boolean
_USES_CERT_MANAGER = "certManager.enabled"


def write_chart(config: Config, values: Values, directory: Path) -> None:
    """Writes the chart's files. It overwrites only a chart that nsgate has written."""
    files = chart_files(config, values)
    chart_yaml = directory / "Chart.yaml"
    try:
        is_ours = chart_yaml.is_file() and chart_yaml.read_bytes().startswith(_HEADER.strip().encode())
        if not is_ours and any((directory / name).exists() for name in files):
            raise Problem(f"{directory} holds a chart that nsgate did not write; choose another directory")
        (directory / "templates").mkdir(parents=True, exist_ok=True)
        for name, text in files.items():
            (directory / name).write_text(text, encoding="utf-8")
    except OSError as error:
        raise Problem(f"{error.filename}: {error.strerror}") from None


def chart_files(config: Config, values: Values) -> dict[str, str]:
    """Returns the text of each of the chart's files, by its path. `values` become the chart's defaults."""
    # The namespace and the policies' version also occur inside strings, where no slot can be. So the objects are
    # rendered with placeholders for them. Those come from the config's own hash, so no text in the config holds them.
    digest = hashlib.sha256(dump_config(config).encode()).hexdigest()[:16]
    system_ns = f"nsgate-{digest}"
    policy_version = f"v{digest}"
    templates_by_placeholder = {
        system_ns: _action(".Release.Namespace"),
        policy_version: _action(f'{_SERVES_V1_POLICIES} | ternary "v1" "v1beta1"'),
    }
    install = _template(_for_either_issuer(config, system_ns, policy_version), templates_by_placeholder)
    return {
        "Chart.yaml": _chart_yaml(),
        "values.yaml": dump_yaml(values.data),
        "values.schema.json": _values_schema(),
        "templates/nsgate.yaml": install + _cert_manager_refusal(config),
        "templates/uninstall.yaml": _template(uninstall_hook(config, system_ns), templates_by_placeholder),
    }


def _chart_yaml() -> str:
    chart = {
        "apiVersion": "v2",
        "name": "nsgate",
        "description": "Scope Kubernetes operators by namespace label",
        "version": version("nsgate"),
        "appVersion": version("nsgate"),
        "kubeVersion": ">=1.30.0-0",
    }
    return _HEADER + dump_yaml(chart)


def _values_schema() -> str:
    schema = {
        "$schema": "http://json-schema.org/draft-07/schema#",
        **Values.model_json_schema(ref_template="#/definitions/{model}"),
    }
    schema["definitions"] = schema.pop("$defs")
    schema["properties"]["global"] = {"type": "object"}  # Helm gives this value to every subchart
    return json.dumps(schema, indent=1) + "\n"


def _for_either_issuer(config: Config, system_ns: str, policy_version: str) -> list[Json | If]:
    """Renders the install with and without cert-manager. An object that differs is put under `certManager.enabled`."""
    with_keeper = objects_with_slots(config, system_ns, Certificates("keeper"), policy_version)
    with_cert_manager = objects_with_slots(config, system_ns, Certificates("cert-manager"), policy_version)
    keepers_objects = _by_identity(with_keeper)
    objects: list[Json | If] = []
    for identity, obj in _by_identity(with_cert_manager).items():
        keepers_variant = keepers_objects.get(identity)
        if obj == keepers_variant:
            objects.append(obj)
            continue
        objects.append(If(_USES_CERT_MANAGER, obj))
        if keepers_variant is not None:
            objects.append(If(_USES_CERT_MANAGER, keepers_variant, is_set=False))
    return objects


def _by_identity(objects: list[Json | If]) -> dict[tuple[str, str, str], Json | If]:
    return {_identity(obj): obj for obj in objects}


def _identity(obj: Json | If) -> tuple[str, str, str]:
    if isinstance(obj, If):
        return _identity(obj.then)
    return obj["kind"], obj["metadata"].get("namespace", ""), obj["metadata"]["name"]


def _cert_manager_refusal(config: Config) -> str:
    """Returns a template that fails if cert-manager is turned on for a config that it cannot serve."""
    reason = cert_manager.why_it_cannot_issue(config)
    if not reason:
        return ""
    message = json.dumps(f"{reason}; {cert_manager.WAY_OUT}")
    lines = [_control(f"if .Values.{_USES_CERT_MANAGER}"), _action(f"fail {message}"), _control("end")]
    return "\n".join(lines) + "\n"


def _template(objects: Iterable[Json | If], templates_by_placeholder: dict[str, str]) -> str:
    """Returns the text of a Helm template file that holds the objects."""
    lines: list[str] = []
    for obj in objects:
        lines += _lines("---", with_users_labels(obj), "")
    text = "\n".join(lines) + "\n"
    for placeholder, template in templates_by_placeholder.items():
        text = text.replace(placeholder, template)
    return text


def _lines(lead: str, node: Any, indent: str) -> Iterator[str]:
    """Yields the YAML lines of a node, which is a document, the value of a key, or a list's entry.

    `lead` is what introduces the node: "---", "key:" or "-". What the node holds is indented by `indent`.
    """
    if isinstance(node, If):
        negation = "" if node.is_set else "not "
        yield _control(f"if {negation}.Values.{node.path}")
        yield from _lines(lead, node.then, indent)
        yield _control("end")
    elif not node or not isinstance(node, dict | list):
        yield f"{lead} {_scalar(node)}"
    elif isinstance(node, dict):
        yield lead
        for key, child in node.items():
            spelled_key = key if _PLAIN_KEY.fullmatch(key) else _scalar(key)
            yield from _lines(f"{indent}{spelled_key}:", child, indent + "  ")
    elif all(isinstance(child, str) for child in node):
        yield f"{lead} [{', '.join(map(_scalar, node))}]"
    else:
        yield lead
        for child in node:
            yield from _lines(f"{indent}-", child, indent + "  ")


def _scalar(node: Any) -> str:
    """Returns the template for a slot, or a plain value as YAML on one line."""
    match node:
        case Value(path, ""):
            return _action(f"toJson .Values.{path}")
        case Value(path, prefix):
            return _action(f'print "{prefix}" .Values.{path} | quote')
        case Labels(ours):
            pairs = [f"{json.dumps(key)} {json.dumps(value)}" for key, value in ours.items()]
            return _action(f"merge (dict {' '.join(pairs)}) .Values.labels | toJson")
        case str():
            text = yaml.safe_dump(str(node), default_style='"', width=1 << 30).strip()  # never wrap the line
        case _:
            text = json.dumps(node)
    # A user's "{{" must stay text. YAML reads this escape as a brace, and Helm does not.
    return re.sub(r"\{(?=\{)", r"\\x7b", text)


def _action(pipeline: str) -> str:
    return "{{ " + pipeline + " }}"


def _control(statement: str) -> str:
    """Returns an `if` or an `end` that leaves no empty line in Helm's output."""
    return "{{- " + statement + " }}"
