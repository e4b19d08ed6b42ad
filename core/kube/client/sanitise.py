"""Checking a kubeconfig that somebody else wrote, such as that of a remote cluster in a Secret.

Only known fields pass, so that such a kubeconfig cannot make nsgate read a file or run a command. The messages speak of
the kubeconfig as "it", because callers put its name in front of them.
"""

from collections.abc import Collection
from dataclasses import replace
from typing import Any
from urllib.parse import urlsplit

from nsgate.core.base.errors import Problem, quote
from nsgate.core.base.yamlio import Json
from nsgate.core.kube.client.kubeconfig import FILES, TOKEN, Command, Context, Kubeconfig

_CLUSTER_FIELDS = ("server", "tls-server-name", "certificate-authority-data")
_USER_FIELDS = ("token", "client-certificate-data", "client-key-data", "exec")
_IGNORED_FIELDS = ("extensions", "disable-compression")
# Other variables, such as PATH and LD_PRELOAD, would choose the code that an allowed command runs.
_EXEC_VARIABLES = ("AWS_DEFAULT_REGION", "AWS_PROFILE", "AWS_REGION", "AWS_STS_REGIONAL_ENDPOINTS")


def sanitise(context: Context, allowed_commands: Collection[str] | None) -> Kubeconfig:
    """Returns the connection settings of an untrusted context, or raises a Problem that says what is not allowed.

    With `allowed_commands` None any exec plugin passes. That is for callers that will not run the plugin.
    """
    refuse_others(context.cluster, _CLUSTER_FIELDS)
    refuse_others(context.user, _USER_FIELDS)
    kubeconfig = Kubeconfig.of(context)
    if not _is_plain_https_url(kubeconfig.server):
        raise Problem("its server must be a plain https:// URL")
    plugin = context.user.get("exec")
    command = _checked_command(plugin, allowed_commands) if plugin else None
    if not (kubeconfig.token or kubeconfig.certificate or command):
        raise Problem("it has no credentials; give a token, or a client certificate and key")
    return replace(kubeconfig, command=command)


def refuse_others(entry: Json, allowed: Collection[str]) -> None:
    """Raises a Problem if a cluster or user entry sets a field that is neither allowed nor ignored."""
    for key, value in entry.items():
        if value and key not in allowed and key not in _IGNORED_FIELDS:
            fix = "embed the file, as `nsgate cluster add` does" if key in FILES else "remove it"
            raise Problem(f"the field {quote(key)} is not allowed; {fix}")


def check_command(command: str, allowed: Collection[str]) -> None:
    """Raises a Problem unless the controller may run this exec plugin."""
    if command not in allowed:
        raise Problem(f"it would run {quote(command)}; to allow that, start the controller with --allow-exec")


def _is_plain_https_url(url: str) -> bool:
    """Tells whether a URL is https and printable ASCII, with a host and with no user, query or fragment."""
    if not TOKEN.fullmatch(url) or any(sign in url for sign in "@?#"):
        return False
    try:
        parts = urlsplit(url)
        return parts.scheme == "https" and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False


def _checked_command(plugin: Any, allowed: Collection[str] | None) -> Command:
    """Reads a user's `exec` entry, and checks its command and its environment."""
    try:
        program = str(plugin["command"])
        arguments = [str(argument) for argument in plugin.get("args") or ()]
        env = tuple((variable["name"], str(variable["value"])) for variable in plugin.get("env") or ())
    except (KeyError, TypeError, AttributeError):
        raise Problem("its exec is malformed") from None
    if allowed is not None:
        check_command(program, allowed)
    for name, _ in env:
        if name not in _EXEC_VARIABLES:
            raise Problem(f"its exec may not set {quote(name)}; set that on the controller itself")
    api_version = str(plugin.get("apiVersion") or "client.authentication.k8s.io/v1")
    return Command((program, *arguments), env, api_version)
