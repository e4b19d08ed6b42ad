"""A cluster's address and credentials, taken from input that need not be trusted.

`admit` lets only the fields named here through, so no kubeconfig can make us read a file or run a command.
"""

import base64
import json
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from nsgate.core.base.errors import Problem, quote
from nsgate.core.base.yamlio import Json, load_yaml, read_text

MAX_BYTES = 1 << 20
OWN_KUBECONFIG = "~/.kube/config"
TOKEN = re.compile(r"[!-~]+")
_FILES = {
    "certificate-authority": "certificate-authority-data",
    "client-certificate": "client-certificate-data",
    "client-key": "client-key-data",
}
_CLUSTER = ("server", "tls-server-name", "certificate-authority-data")
_USER = ("token", "client-certificate-data", "client-key-data", "exec")
_HARMLESS = ("extensions", "disable-compression")
# Others, such as PATH and LD_PRELOAD, would choose the code that an allowed command runs.
_EXEC_VARIABLES = ("AWS_DEFAULT_REGION", "AWS_PROFILE", "AWS_REGION", "AWS_STS_REGIONAL_ENDPOINTS")


@dataclass(frozen=True)
class Command:
    argv: tuple[str, ...]
    env: tuple[tuple[str, str], ...]
    api_version: str


@dataclass(frozen=True)
class Kubeconfig:
    server: str
    server_name: str | None = None
    namespace: str | None = None
    ca: bytes = field(default=b"", repr=False)
    certificate: bytes = field(default=b"", repr=False)
    key: bytes = field(default=b"", repr=False)
    token: str | None = field(default=None, repr=False)
    command: Command | None = field(default=None, repr=False)
    # Only the home cluster has these.
    ca_file: str | None = None
    verify: bool = True
    proxy: str | None = field(default=None, repr=False)


def parse_kubeconfig(text: str) -> Json:
    try:
        [document] = load_yaml(text, "kubeconfig")
    except (Problem, ValueError):
        raise Problem("the kubeconfig is not one valid YAML document") from None  # details might quote a token
    if not isinstance(document.value, dict):
        raise Problem("the kubeconfig is not a mapping")
    return document.value


def chosen(
    kubeconfig: Mapping[str, Any], context_name: str | None = None, *, or_only: bool = True
) -> tuple[Json, Json, str | None]:
    """The cluster, user and namespace of one context: the named, the current or, with `or_only`, the only one."""

    def pick(section: str, name: object) -> Json:
        entries = kubeconfig.get(f"{section}s")
        entries = [each for each in entries if isinstance(each, dict)] if isinstance(entries, list) else []
        found = [
            each for each in entries if each.get("name") == name or (or_only and not name and section == "context")
        ]
        if len(found) != 1 or not isinstance(body := found[0].get(section), dict):
            raise Problem(f"the kubeconfig must have one {section} {quote(name) if name else 'that is current'}")
        return dict(body)

    context = pick("context", context_name or kubeconfig.get("current-context"))
    namespace = context.get("namespace")
    return pick("cluster", context.get("cluster")), pick("user", context.get("user")), namespace and str(namespace)


def from_own_file(
    path: Path, context_name: str | None = None, *, or_only: bool = True
) -> tuple[Json, Json, str | None]:
    """As `chosen`, with the files that it names read in. Only for a kubeconfig that our own user points at."""
    cluster, user, namespace = chosen(parse_kubeconfig(read_text(str(path), MAX_BYTES)), context_name, or_only=or_only)
    for section in (cluster, user):
        for key in section.keys() & {*_FILES, "tokenFile"}:
            if name := section.pop(key):
                if not (text := read_text(str(path.parent / str(name)), MAX_BYTES)).strip():
                    raise Problem(f"its {key} {quote(name)} is empty")
                if key == "tokenFile":  # it beats a token, as it does for kubectl
                    section["token"] = text.strip()
                elif not section.get(_FILES[key]):
                    section[_FILES[key]] = base64.b64encode(text.encode()).decode()
    return cluster, user, namespace


def from_argo(server: str, config_text: str) -> tuple[Json, Json, None]:
    try:
        config = json.loads(config_text)
        tls = {**(config.pop("tlsClientConfig", None) or {})}
    except (ValueError, RecursionError, AttributeError, TypeError):
        raise Problem('its key "config" is not a JSON object') from None
    config.pop("disableCompression", None)
    cluster = {"server": server, "tls-server-name": tls.pop("serverName", None)}
    cluster["certificate-authority-data"] = tls.pop("caData", None)
    user = {"client-certificate-data": tls.pop("certData", None), "client-key-data": tls.pop("keyData", None)}
    user["token"], plugin = config.pop("bearerToken", None), config.pop("execProviderConfig", None)
    if isinstance(plugin, dict) and isinstance(env := plugin.get("env"), dict):
        plugin["env"] = [{"name": name, "value": value} for name, value in env.items()]
    _only({**config, **tls}, ())
    return cluster, {**user, "exec": plugin}, None


def admit(cluster: Json, user: Json, namespace: str | None, allowed_commands: Collection[str] | None) -> Kubeconfig:
    """With `allowed_commands` None any command passes, for callers that will not run it."""
    _only(cluster, _CLUSTER)
    _only(user, _USER)
    server, token = _text(cluster, "server") or "", _text(user, "token")
    try:
        parts = urlsplit(server)
        plain = parts.scheme == "https" and parts.hostname and parts.port != 0 and TOKEN.fullmatch(server)
    except ValueError:
        plain = None
    if not plain or set(server) & set("@?#"):
        raise Problem("its server must be a plain https:// URL")
    if token and not TOKEN.fullmatch(token):
        raise Problem("its token holds characters that no token has")
    certificate, key = _data(user, "client-certificate-data"), _data(user, "client-key-data")
    if bool(certificate) != bool(key):
        raise Problem("it needs both client-certificate-data and client-key-data, or neither")
    command = _command(user["exec"], allowed_commands) if user.get("exec") else None
    if not (token or certificate or command):
        raise Problem("it has no credentials; give a token, or a client certificate and key")
    ca = _data(cluster, "certificate-authority-data")
    return Kubeconfig(
        server.rstrip("/"), _text(cluster, "tls-server-name"), namespace, ca, certificate, key, token, command
    )


def _only(section: Json, allowed: Collection[str]) -> None:
    for key, value in section.items():
        if value and key not in allowed and key not in _HARMLESS:
            fix = "embed the file, as `nsgate cluster add` does" if key in (*_FILES, "tokenFile") else "remove it"
            raise Problem(f"the field {quote(key)} is not allowed; {fix}")


def _text(section: Json, key: str) -> str | None:
    if not isinstance(value := section.get(key), str | None):
        raise Problem(f"its {key} is not text")
    return value.strip() if value else None


def _data(section: Json, key: str) -> bytes:
    try:
        return base64.b64decode("".join((_text(section, key) or "").split()), validate=True)
    except ValueError:
        raise Problem(f"its {key} is not base64") from None


def check_command(command: str, allowed: Collection[str]) -> None:
    if command not in allowed:
        raise Problem(f"it would run {quote(command)}; to allow that, start the controller with --allow-exec")


def _command(plugin: Any, allowed: Collection[str] | None) -> Command:
    try:
        argv = (str(plugin["command"]), *(str(arg) for arg in plugin.get("args") or ()))
        env = tuple((each["name"], str(each["value"])) for each in plugin.get("env") or ())
    except (KeyError, TypeError, AttributeError):
        raise Problem("its exec is malformed") from None
    if allowed is not None:
        check_command(argv[0], allowed)
    for name, _ in env:
        if name not in _EXEC_VARIABLES:
            raise Problem(f"its exec may not set {quote(name)}; set that on the controller itself")
    return Command(argv, env, str(plugin.get("apiVersion") or "client.authentication.k8s.io/v1"))
