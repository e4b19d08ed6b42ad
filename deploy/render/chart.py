"""The same objects as a Helm chart, with a template in each of their slots."""

import hashlib
import json
import re
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path
from typing import Any

import yaml

from nsgate.core.base.errors import Problem
from nsgate.core.base.yamlio import Json, dump_yaml
from nsgate.core.model.config import Config
from nsgate.core.model.configfile import dump_config
from nsgate.deploy.render import cert_manager
from nsgate.deploy.render.manifests import labelled, outline
from nsgate.deploy.render.slots import If, Labelled, Value
from nsgate.deploy.render.uninstall_hook import uninstall_hook
from nsgate.deploy.render.values import Values

_MARK = "# Written by `nsgate chart`. Change the config, and run that again.\n"
_SERVED = '.Capabilities.APIVersions.Has "admissionregistration.k8s.io/v1/MutatingAdmissionPolicy"'
_PLAIN = re.compile(r"[A-Za-z][-\w./]*")


def chart_files(config: Config, values: Values) -> dict[str, str]:
    # Stand-ins that no text of the config can hold.
    digest = hashlib.sha256(dump_config(config).encode()).hexdigest()[:16]
    system_ns, policy_version = f"nsgate-{digest}", f"v{digest}"
    own, managed = (
        {_identity(obj): obj for obj in outline(config, system_ns, each, b"", policy_version)}
        for each in ("keeper", "cert-manager")
    )
    objects: list[Json | If] = []
    for name, obj in managed.items():
        objects += [obj] if obj == own.get(name) else [If("certManager.enabled", obj)]
        objects += [If("certManager.enabled", own[name], holds=False)] if own.get(name, obj) != obj else []
    texts = {
        f"templates/{name}.yaml": "\n".join(line for obj in each for line in _entry("---", labelled(obj), ""))
        .replace(system_ns, "{{ .Release.Namespace }}")
        .replace(policy_version, f'{{{{ {_SERVED} | ternary "v1" "v1beta1" }}}}')
        + "\n"
        for name, each in (("nsgate", objects), ("uninstall", uninstall_hook(config, system_ns)))
    }
    if reason := cert_manager.why_it_cannot_issue(config):
        refusal = json.dumps(f"{reason}; {cert_manager.WAY_OUT}")
        lines = ["{{- if .Values.certManager.enabled }}", "{{ fail " + refusal + " }}", "{{- end }}", ""]
        texts["templates/nsgate.yaml"] += "\n".join(lines)
    about = {"apiVersion": "v2", "name": "nsgate", "description": "Scope Kubernetes operators by namespace label"}
    about |= {"version": version("nsgate"), "appVersion": version("nsgate"), "kubeVersion": ">=1.30.0-0"}
    schema = {
        "$schema": "http://json-schema.org/draft-07/schema#",
        **Values.model_json_schema(ref_template="#/definitions/{model}"),
    }
    schema["definitions"] = schema.pop("$defs")
    schema["properties"]["global"] = {"type": "object"}  # which Helm gives a subchart
    return {
        "Chart.yaml": _MARK + dump_yaml(about),
        "values.yaml": dump_yaml(values.data),
        "values.schema.json": json.dumps(schema, indent=1) + "\n",
        **texts,
    }


def write_chart(config: Config, values: Values, directory: Path) -> None:
    files, about = chart_files(config, values), directory / "Chart.yaml"
    try:
        ours = about.is_file() and about.read_bytes().startswith(_MARK.strip().encode())
        if not ours and any((directory / name).exists() for name in files):
            raise Problem(f"{directory} holds a chart that nsgate did not write; choose another directory")
        (directory / "templates").mkdir(parents=True, exist_ok=True)
        for name, text in files.items():
            (directory / name).write_text(text, encoding="utf-8")
    except OSError as error:
        raise Problem(f"{error.filename}: {error.strerror}") from None


def _identity(obj: Json | If) -> tuple[str, ...]:
    return (
        _identity(obj.then)
        if isinstance(obj, If)
        else (obj["kind"], obj["metadata"].get("namespace", ""), obj["metadata"]["name"])
    )


def _entry(lead: str, node: Any, indent: str) -> Iterator[str]:
    """The lines of a document, a key or a list's entry. What it holds is indented by `indent`."""
    if isinstance(node, If):
        yield f"{{{{- if {'' if node.holds else 'not '}.Values.{node.path} }}}}"
        yield from _entry(lead, node.then, indent)
        yield "{{- end }}"
    elif isinstance(node, list) and node and all(isinstance(each, str) for each in node):
        yield f"{lead} [{', '.join(map(_scalar, node))}]"
    elif isinstance(node, dict) and node:
        yield lead
        for key, each in node.items():
            yield from _entry(
                f"{indent}{key if _PLAIN.fullmatch(key) and len(key) > 3 else _scalar(key)}:", each, indent + "  "
            )
    elif isinstance(node, list) and node:
        yield lead
        for each in node:
            yield from _entry(f"{indent}-", each, indent + "  ")
    else:
        yield f"{lead} {_scalar(node)}"


def _scalar(node: Any) -> str:
    match node:
        case Value(path, ""):
            return f"{{{{ toJson .Values.{path} }}}}"
        case Value(path, prefix):
            return f'{{{{ print "{prefix}" .Values.{path} | quote }}}}'
        case Labelled(ours):
            pairs = " ".join(json.dumps(word) for pair in ours.items() for word in pair)
            return f"{{{{ merge (dict {pairs}) .Values.labels | toJson }}}}"
    # YAML reads the escape as a brace, and Helm does not.
    text = yaml.safe_dump(str(node), default_style='"', width=1 << 30) if isinstance(node, str) else json.dumps(node)
    return re.sub(r"\{(?=\{)", r"\\x7b", text.strip())
