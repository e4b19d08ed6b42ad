"""Reading kubeconfigs, and merging several as kubectl does.

`read_context` and `parse_context` pick one `Context`, and `Kubeconfig.of` turns that into the settings of a connection.
An untrusted context goes through sanitise.py instead. The error messages speak of the kubeconfig as "it",
because callers put its name in front of them.
"""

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

MAX_BYTES = 16 << 20  # for a kubeconfig, and for each file that it names
POD_ACCOUNT = "/var/run/secrets/kubernetes.io/serviceaccount"
TOKEN = re.compile(r"[!-~]+")  # printable ASCII with no space, which is safe in a header
FILES = ("certificate-authority", "client-certificate", "client-key", "tokenFile")  # the fields that name a file


class Context(NamedTuple):
    """One context of a kubeconfig, with the cluster and the user entries that it names."""

    name: str
    cluster: Json
    user: Json
    namespace: str | None = None

    def document(self) -> Json:
        """Returns a kubeconfig that holds only this context."""
        context = {"cluster": self.name, "user": self.name}
        if self.namespace:
            context["namespace"] = self.namespace
        return {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": self.name, "cluster": self.cluster}],
            "users": [{"name": self.name, "user": self.user}],
            "contexts": [{"name": self.name, "context": context}],
            "current-context": self.name,
        }


class Command(NamedTuple):
    """An exec plugin, which is a program that prints a token."""

    argv: tuple[str, ...]
    env: tuple[tuple[str, str], ...]
    api_version: str


@dataclass(frozen=True)
class Kubeconfig:
    """The settings of a connection to one API server. Its repr holds no secret."""

    server: str
    server_name: str | None = None  # the name to expect in the server's certificate, if that is not the URL's host
    namespace: str | None = None
    ca: bytes = field(default=b"", repr=False)
    certificate: bytes = field(default=b"", repr=False)
    key: bytes = field(default=b"", repr=False)
    token: str | None = field(default=None, repr=False)
    command: Command | None = field(default=None, repr=False)
    context: str | None = field(default=None, compare=False)
    # Only the local cluster's kubeconfig can set these.
    ca_file: str | None = None
    verify: bool = True
    proxy: str | None = field(default=None, repr=False)

    @classmethod
    def of(cls, context: Context) -> "Kubeconfig":
        """Checks a context's fields, and returns its settings. An exec plugin is left to the caller."""
        cluster, user = context.cluster, context.user
        insecure = as_boolean(cluster.get("insecure-skip-tls-verify") or False)
        if not isinstance(insecure, bool):
            raise Problem("it must give insecure-skip-tls-verify as true or false, unquoted")
        if user.get("as"):
            raise Problem('it impersonates, which nsgate does not do; use a user without "as"')
        server = _text_field(cluster, "server")
        if not server:
            raise Problem("its cluster has no server")
        token = _text_field(user, "token")
        if token and not TOKEN.fullmatch(token):
            raise Problem("its token holds characters that no token has")
        ca = _base64_field(cluster, "certificate-authority-data")
        certificate = _base64_field(user, "client-certificate-data")
        key = _base64_field(user, "client-key-data")
        if bool(certificate) != bool(key):
            raise Problem("it needs both client-certificate-data and client-key-data, or neither")
        return cls(
            server=server.rstrip("/"),
            server_name=_text_field(cluster, "tls-server-name"),
            namespace=context.namespace,
            ca=ca,
            certificate=certificate,
            key=key,
            token=token,
            context=context.name,
            verify=not insecure,
            proxy=_text_field(cluster, "proxy-url"),
        )


class _Source(NamedTuple):
    """One parsed kubeconfig."""

    document: Mapping[str, Any]
    folder: Path | None  # where the files that it names are looked for; with None they are not read


def own_paths(given: str | None) -> str:
    """Returns the paths of the local kubeconfig files, chosen as kubectl chooses them and joined as in KUBECONFIG."""
    return given or os.environ.get("KUBECONFIG") or "~/.kube/config"


def read_context(paths: str, name: str | None = None, *, or_only: bool = False) -> Context:
    """Returns the named or the current context of local kubeconfig files, with the files that it names embedded.

    `paths` is a list as in KUBECONFIG. With `or_only`, a kubeconfig with only one context needs no current-context.
    """
    listed = [Path(path).expanduser() for path in paths.split(os.pathsep) if path]
    files = [file for file in listed if file.exists()]
    if not files:
        raise Problem("there is no such file")
    sources = []
    for file in files:
        document = _parse(read_bytes(str(file), MAX_BYTES), str(file))
        sources.append(_Source(document, file.parent))
    return _choose_context(sources, name, or_only=or_only)


def parse_context(kubeconfig: str | bytes | Mapping[str, Any]) -> Context:
    """Returns the current or the only context of a kubeconfig that is in memory. No file is read."""
    document = kubeconfig if isinstance(kubeconfig, Mapping) else _parse(kubeconfig, "it")
    return _choose_context([_Source(document, None)], None, or_only=True)


def _parse(text: str | bytes, title: str) -> Json:
    try:
        values = [document.value for document in load_yaml(text, title)]
    except YamlError as error:  # Its message might quote a token.
        raise Problem(f"{title} is not valid YAML in UTF-8, at line {error.line}") from None
    if len(values) > 1 or not all(isinstance(value, dict) for value in values):
        raise Problem(f"{title} is not one YAML mapping")
    return values[0] if values else {}


def _choose_context(sources: Sequence[_Source], name: str | None, *, or_only: bool) -> Context:
    if not any(source.document for source in sources):
        raise Problem("it is empty")
    chosen = name or _current_context_name(sources)
    if not chosen and or_only:
        chosen = _only_context_name(sources)
    if not chosen:
        raise Problem("it has no current-context; set one with `kubectl config use-context`")
    context = _find_entry(sources, "context", chosen)
    user = _find_entry(sources, "user", context["user"]) if context.get("user") else {}
    cluster = _find_entry(sources, "cluster", context.get("cluster"))
    namespace = context.get("namespace")
    return Context(str(chosen), cluster, user, str(namespace) if namespace else None)


def _current_context_name(sources: Sequence[_Source]) -> Any:
    """Returns the current-context of the first source that has one, or None."""
    for source in sources:
        if source.document.get("current-context"):
            return source.document["current-context"]
    return None


def _only_context_name(sources: Sequence[_Source]) -> Any:
    """Returns the context's name if all sources together have exactly one context, or else None."""
    contexts: list[Json] = []
    for source in sources:
        contexts += _entries(source.document, "context")
    return contexts[0].get("name") if len(contexts) == 1 else None


def _find_entry(sources: Sequence[_Source], section: str, name: object) -> Json:
    """Returns a copy of the context, cluster or user of that name. The first source that has the name wins."""
    for source in sources:
        matches = [entry for entry in _entries(source.document, section) if str(entry.get("name")) == str(name)]
        if not matches:
            continue
        fields = matches[0].get(section) or {}
        if len(matches) > 1 or not isinstance(fields, dict):
            raise Problem(f"it must have one {section} {quote(name)}")
        return _with_files_embedded(fields, source.folder) if source.folder else dict(fields)
    raise Problem(f"it has no {section} {quote(name)}")


def _entries(document: Mapping[str, Any], section: str) -> list[Json]:
    """Returns a kubeconfig's contexts, clusters or users, and leaves out whatever is malformed."""
    entries = document.get(f"{section}s")
    if not isinstance(entries, list):
        return []
    return [entry for entry in entries if isinstance(entry, dict)]


def _with_files_embedded(fields: Json, folder: Path) -> Json:
    """Returns a copy of a cluster or a user, in which each file's content replaces its name."""
    embedded = dict(fields)
    for key in FILES:
        file_name = embedded.pop(key, None)
        if not file_name or embedded.get(f"{key}-data"):
            continue
        text = read_text(str(folder / str(file_name)), MAX_BYTES)
        if not text.strip():
            raise Problem(f"it names an empty {key}, {quote(file_name)}")
        if key == "tokenFile":  # The file wins over a token, as it does for kubectl.
            embedded["token"] = text.strip()
        else:
            embedded[f"{key}-data"] = base64.b64encode(text.encode()).decode()
    return embedded


def _text_field(entry: Json, key: str) -> str | None:
    value = entry.get(key)
    if not isinstance(value, str | None):
        raise Problem(f"its {key} is not text")
    return value.strip() if value else None


def _base64_field(entry: Json, key: str) -> bytes:
    text = _text_field(entry, key) or ""
    without_whitespace = "".join(text.split())
    try:
        return base64.b64decode(without_whitespace, validate=True)
    except ValueError:
        raise Problem(f"its {key} is not base64") from None
