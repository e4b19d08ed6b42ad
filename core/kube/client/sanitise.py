"""Letting only known fields of an untrusted kubeconfig through, so that none makes us read a file or run a command."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any
from urllib.parse import urlsplit

from nsgate.core.base.errors import Problem, quote
from nsgate.core.base.yamlio import Json
from nsgate.core.kube.client.kubeconfig import FILES, TOKEN, Command, Context, Kubeconfig

_CLUSTER = ("server", "tls-server-name", "certificate-authority-data")
_USER = ("token", "client-certificate-data", "client-key-data", "exec")
_HARMLESS = ("extensions", "disable-compression")
# Others, such as PATH and LD_PRELOAD, would choose the code that an allowed command runs.
_EXEC_VARIABLES = ("AWS_DEFAULT_REGION", "AWS_PROFILE", "AWS_REGION", "AWS_STS_REGIONAL_ENDPOINTS")


def sanitise(context: Context, allowed_commands: Collection[str] | None) -> Kubeconfig:
    """With `allowed_commands` None any command passes, for callers that will not run it."""
    refuse_others(context.cluster, _CLUSTER)
    refuse_others(context.user, _USER)
    kubeconfig = Kubeconfig.of(context)
    try:
        parts = urlsplit(server := kubeconfig.server)
        plain = parts.scheme == "https" and parts.hostname and parts.port != 0 and TOKEN.fullmatch(server)
    except ValueError:
        plain = None
    if not plain or set(server) & set("@?#"):
        raise Problem("its server must be a plain https:// URL")
    command = _command(plugin, allowed_commands) if (plugin := context.user.get("exec")) else None
    if not (kubeconfig.token or kubeconfig.certificate or command):
        raise Problem("it has no credentials; give a token, or a client certificate and key")
    return replace(kubeconfig, command=command)


def refuse_others(entry: Json, allowed: Collection[str]) -> None:
    for key, value in entry.items():
        if value and key not in allowed and key not in _HARMLESS:
            fix = "embed the file, as `nsgate cluster add` does" if key in FILES else "remove it"
            raise Problem(f"the field {quote(key)} is not allowed; {fix}")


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
