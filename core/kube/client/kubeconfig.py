"""Reading kubeconfigs, merged as kubectl merges them. One that is not our own user's goes through `sanitise` next."""

import base64
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from nsgate.core.base.errors import Problem, quote
from nsgate.core.base.files import read_bytes, read_text
from nsgate.core.base.yamlio import Json, YamlError, as_boolean, load_yaml

MAX_BYTES = 16 << 20
POD_ACCOUNT = "/var/run/secrets/kubernetes.io/serviceaccount"
TOKEN = re.compile(r"[!-~]+")
FILES = ("certificate-authority", "client-certificate", "client-key", "tokenFile")


class Context(NamedTuple):
    """One context, with the entries that it names."""

    name: str
    cluster: Json
    user: Json
    namespace: str | None = None

    def document(self) -> Json:
        name, namespace = self.name, {"namespace": self.namespace} if self.namespace else {}
        return {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": name, "cluster": self.cluster}],
            "users": [{"name": name, "user": self.user}],
            "contexts": [{"name": name, "context": {"cluster": name, "user": name, **namespace}}],
            "current-context": name,
        }


class Command(NamedTuple):
    argv: tuple[str, ...]
    env: tuple[tuple[str, str], ...]
    api_version: str


@dataclass(frozen=True)
class Kubeconfig:
    """What a connection needs of a context."""

    server: str
    server_name: str | None = None
    namespace: str | None = None
    ca: bytes = field(default=b"", repr=False)
    certificate: bytes = field(default=b"", repr=False)
    key: bytes = field(default=b"", repr=False)
    token: str | None = field(default=None, repr=False)
    command: Command | None = field(default=None, repr=False)
    context: str | None = field(default=None, compare=False)
    # Only the local cluster's can set these.
    ca_file: str | None = None
    verify: bool = True
    proxy: str | None = field(default=None, repr=False)

    @classmethod
    def of(cls, context: Context) -> "Kubeconfig":
        name, cluster, user, namespace = context
        insecure = as_boolean(cluster.get("insecure-skip-tls-verify") or False)
        if not isinstance(insecure, bool):
            raise Problem("it must give insecure-skip-tls-verify as true or false, unquoted")
        if user.get("as"):
            raise Problem('it impersonates, which nsgate does not do; use a user without "as"')
        if not (server := _text(cluster, "server")):
            raise Problem("its cluster has no server")
        if (token := _text(user, "token")) and not TOKEN.fullmatch(token):
            raise Problem("its token holds characters that no token has")
        ca = _data(cluster, "certificate-authority-data")
        certificate, key = _data(user, "client-certificate-data"), _data(user, "client-key-data")
        if bool(certificate) != bool(key):
            raise Problem("it needs both client-certificate-data and client-key-data, or neither")
        place = server.rstrip("/"), _text(cluster, "tls-server-name"), namespace
        return cls(
            *place, ca, certificate, key, token, context=name, verify=not insecure, proxy=_text(cluster, "proxy-url")
        )


def own_paths(given: str | None) -> str:
    return given or os.environ.get("KUBECONFIG") or "~/.kube/config"


def read_context(paths: str, name: str | None = None, *, or_only: bool = False) -> Context:
    """From files that our own user points at, listed as in KUBECONFIG. The files that they name are read in."""
    files = [Path(each).expanduser() for each in paths.split(os.pathsep) if each]
    if not (files := [each for each in files if each.exists()]):
        raise Problem("there is no such file")
    found = [(each.parent, _parse(read_bytes(str(each), MAX_BYTES), str(each))) for each in files]
    return _choose(found, name, or_only)


def parse_context(kubeconfig: str | bytes | Mapping[str, Any]) -> Context:
    """The current or the only context. No file is read."""
    return _choose([(None, kubeconfig if isinstance(kubeconfig, Mapping) else _parse(kubeconfig, "it"))], None, True)


def _parse(text: str | bytes, source: str) -> Json:
    try:
        documents = [each.value for each in load_yaml(text, source)]
    except YamlError as error:  # its message might quote a token
        raise Problem(f"{source} is not valid YAML in UTF-8, at line {error.line}") from None
    if len(documents) > 1 or not all(isinstance(each, dict) for each in documents):
        raise Problem(f"{source} is not one YAML mapping")
    return documents[0] if documents else {}


def _choose(files: Sequence[tuple[Path | None, Mapping[str, Any]]], name: str | None, or_only: bool) -> Context:
    """The first file to give a name, or a current context, wins."""

    def pick(section: str, wanted: object) -> Json:
        for folder, document in files:
            if found := [each for each in _entries(document, section) if str(each.get("name")) == str(wanted)]:
                if len(found) > 1 or not isinstance(body := found[0].get(section) or {}, dict):
                    raise Problem(f"it must have one {section} {quote(wanted)}")
                return _embed(dict(body), folder) if folder else dict(body)
        raise Problem(f"it has no {section} {quote(wanted)}")

    if not any(document for _, document in files):
        raise Problem("it is empty")
    names = [each.get("name") for _, document in files for each in _entries(document, "context")]
    current = next(filter(None, (document.get("current-context") for _, document in files)), None)
    if not (chosen := name or current or (or_only and len(names) == 1 and names[0])):
        raise Problem("it has no current-context; set one with `kubectl config use-context`")
    context = pick("context", chosen)
    user, namespace = pick("user", context["user"]) if context.get("user") else {}, context.get("namespace")
    return Context(str(chosen), pick("cluster", context.get("cluster")), user, str(namespace) if namespace else None)


def _entries(document: Mapping[str, Any], section: str) -> list[Json]:
    entries = document.get(f"{section}s")
    return [each for each in entries if isinstance(each, dict)] if isinstance(entries, list) else []


def _embed(entry: Json, folder: Path) -> Json:
    for key in FILES:
        if (name := entry.pop(key, None)) and not entry.get(f"{key}-data"):
            if not (text := read_text(str(folder / str(name)), MAX_BYTES)).strip():
                raise Problem(f"it names an empty {key}, {quote(name)}")
            if key == "tokenFile":  # it beats a token, as it does for kubectl
                entry["token"] = text.strip()
            else:
                entry[f"{key}-data"] = base64.b64encode(text.encode()).decode()
    return entry


def _text(entry: Json, key: str) -> str | None:
    if not isinstance(value := entry.get(key), str | None):
        raise Problem(f"its {key} is not text")
    return value.strip() if value else None


def _data(entry: Json, key: str) -> bytes:
    try:
        return base64.b64decode("".join((_text(entry, key) or "").split()), validate=True)
    except ValueError:
        raise Problem(f"its {key} is not base64") from None
