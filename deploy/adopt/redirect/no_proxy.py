"""Keeps a container's calls to nsgate's proxy away from the HTTP proxy that `HTTPS_PROXY` names.

`NO_PROXY` usually spares the API server by its address range, which does not cover a name. So the name of nsgate's
proxy is added to that list. A list from a ConfigMap or a Secret is never copied: the kubelet expands a `$(NAME)`
reference to it. The kubelet leaves a reference to an unset variable as it is, and the Java client fabric8 refuses
such a list. So a reference is written only where the variable is sure to be set.
"""

import base64
from collections.abc import Iterator
from dataclasses import dataclass, field

from nsgate.core.base.yamlio import Json
from nsgate.deploy.adopt.identify.workloads import may_share_namespace
from nsgate.deploy.adopt.manifest import Manifest

_PROXY_NAMES = ("HTTPS_PROXY", "https_proxy", "ALL_PROXY", "all_proxy")
_LIST_NAMES = ("NO_PROXY", "no_proxy")
_SOURCE_KINDS = {"configMapRef": "ConfigMap", "secretRef": "Secret"}

Sources = dict[str, dict[str, str]]  # the data of ConfigMaps and Secrets, by titles such as "Secret settings"


@dataclass
class _Imported:
    """What a container gets through `envFrom`."""

    values: dict[str, str] = field(default_factory=dict)
    unknown_sources: list[str] = field(default_factory=list)  # the titles of the sources that are not in the input


def variable_sources(workload: Manifest, manifests: list[Manifest]) -> Sources:
    """Returns the ConfigMaps and Secrets in the input from which the workload can take variables."""
    sources = {}
    for manifest in manifests:
        if manifest.kind in _SOURCE_KINDS.values() and may_share_namespace(manifest, workload):
            sources[f"{manifest.kind} {manifest.name}"] = _data_of(manifest)
    return sources


def exempt_proxy(container: Json, sources: Sources, host: str) -> Iterator[str]:
    """Adds `host` to the container's lists of exempt hosts. Yields a note where that cannot be done safely."""
    imported = _imported_by(container, sources)
    list_names = [name for name in _LIST_NAMES if _is_set(name, container, imported)]
    if list_names:
        for name in list_names:
            yield from _extend_list(name, container, imported, host)
    elif imported.unknown_sources:  # a new list could hide one that these sources hold
        yield (
            f"takes variables from {', '.join(imported.unknown_sources)}, which the input lacks. "
            f"If container {container['name']} gets HTTPS_PROXY there, add {host} to its NO_PROXY"
        )
    elif any(_is_set(name, container, imported) for name in _PROXY_NAMES):
        others = [variable for variable in container["env"] if variable["name"] not in _LIST_NAMES]
        new_lists = [{"name": name, "value": host} for name in _LIST_NAMES]
        container["env"] = others + new_lists


def _extend_list(name: str, container: Json, imported: _Imported, host: str) -> Iterator[str]:
    """Adds `host` to the list in the variable `name`, which comes from `envFrom`, a `value` or a `valueFrom`."""
    variable = _declared(name, container)
    if variable is None:
        if not _exempts(imported.values[name], host):
            container["env"].append({"name": name, "value": f"$({name}),{host}"})
    elif variable.get("value"):
        if not _exempts(str(variable["value"]), host):
            variable["value"] = f"{variable['value']},{host}"
    elif _is_optional(variable):
        yield f"takes {name} in container {container['name']} from an optional key. Add {host} to the list in that key"
    else:
        # Server-side apply refuses two variables of one name, so the given list moves to another name.
        position = container["env"].index(variable)
        given = {**variable, "name": f"NSGATE_GIVEN_{name}"}
        extended = {"name": name, "value": f"$({given['name']}),{host}"}
        container["env"][position : position + 1] = [given, extended]


def _exempts(hosts: str, host: str) -> bool:
    """Whether a list exempts `host`. Nothing is added to a lone `*`, which some clients honour only alone."""
    entries = [entry.strip() for entry in hosts.split(",")]
    return host in entries or entries == ["*"]


def _declared(name: str, container: Json) -> Json | None:
    """Returns the entry of `env` that sets a variable. Of several entries, the last counts."""
    variables: list[Json] = [variable for variable in container["env"] if variable["name"] == name]
    return variables[-1] if variables else None


def _is_set(name: str, container: Json, imported: _Imported) -> bool:
    """Whether a variable has a value. Clients treat an empty one as unset, and `env` overrides `envFrom`."""
    variable = _declared(name, container)
    if variable is None:
        return bool(imported.values.get(name))
    return bool(variable.get("value") or variable.get("valueFrom"))


def _is_optional(variable: Json) -> bool:
    source = variable["valueFrom"]
    reference = source.get("configMapKeyRef") or source.get("secretKeyRef") or {}
    return bool(reference.get("optional"))


def _imported_by(container: Json, sources: Sources) -> _Imported:
    imported = _Imported()
    for entry in container.get("envFrom") or ():
        prefix = entry.get("prefix") or ""
        if not any(name.startswith(prefix) for name in (*_PROXY_NAMES, *_LIST_NAMES)):
            continue  # with this prefix, the source can set no variable that matters here
        titles = [f"{kind} {entry[key].get('name')}" for key, kind in _SOURCE_KINDS.items() if entry.get(key)]
        for title in titles:
            if title in sources:
                imported.values |= {prefix + key: value for key, value in sources[title].items()}
            else:
                imported.unknown_sources.append(title)
    return imported


def _data_of(source: Manifest) -> dict[str, str]:
    data = _as_strings(source.obj.get("data"))
    if source.kind == "Secret":
        decoded = {key: _decoded(value) for key, value in data.items()}
        return decoded | _as_strings(source.obj.get("stringData"))
    return data


def _as_strings(mapping: object) -> dict[str, str]:
    if not isinstance(mapping, dict):
        return {}
    return {str(key): str(value or "") for key, value in mapping.items()}


def _decoded(value: str) -> str:
    """Decodes a Secret's value. One that is not base64 is kept, as a tool such as SOPS may fill it in later."""
    try:
        return base64.b64decode(value, validate=True).decode(errors="replace")
    except ValueError:
        return value
