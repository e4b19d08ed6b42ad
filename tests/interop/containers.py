"""Running a container as its Pod spec says, in bubblewrap, for want of a kubelet."""

import functools
import re
import sys
from contextlib import contextmanager

from interop.operators import BUILT, run
from nsgate.core.kube.kubeconfig import POD_ACCOUNT
from nsgate.deploy.sandbox import _binaries
from support import ROOT, SYSTEM_NS, eventually, unique


@functools.cache
def tool(name):
    package = {"helm": "kubernetes-helm=4", "bwrap": "bubblewrap", "traefik": "traefik=3.7.1"}[name]
    if not (found := BUILT / name / "bin" / name).exists():
        run(sys.executable, "-P", _binaries.__file__.replace("_binaries", "_fetch"), BUILT / name, package)
    return found


def account_files(cluster, namespace, pod):
    """What the kubelet would project: by the Pod's own volume, or else the default."""
    [container], account = pod["spec"]["containers"], pod["spec"]["serviceAccountName"]
    [name] = (each["name"] for each in container["volumeMounts"] if each["mountPath"] == POD_ACCOUNT)
    [sources] = (each["projected"]["sources"] for each in pod["spec"]["volumes"] if each["name"] == name)
    for source in sources:
        if token := source.get("serviceAccountToken"):
            bound = "--bound-object-kind=Pod", f"--bound-object-name={pod['metadata']['name']}"
            yield token["path"], cluster.kubectl("create", "token", account, "-n", namespace, *bound).strip()
        elif (given := source.get("configMap")) and given["name"] == "kube-root-ca.crt":
            yield "ca.crt", (cluster._folder / "ca.crt").read_text()
        elif given and given.get("optional") and not cluster.api.get("configmaps", namespace, given["name"]):
            continue
        elif given:
            data = eventually(lambda given=given: cluster.api.get("configmaps", namespace, given["name"]))["data"]
            yield from ((each["path"], data[each["key"]]) for each in given["items"])
        else:
            yield from ((each["path"], namespace) for each in source["downwardAPI"]["items"])


def _expanded(text, variables):
    """The kubelet leaves a reference to an unset variable as it is."""
    return re.sub(r"\$\((\w+)\)", lambda reference: variables.get(reference[1], reference[0]), text)


def _value_of(variable, pod, earlier_variables):
    """Of the sources that `valueFrom` can name, only the Pod's name and namespace are known here."""
    field_path = variable.get("valueFrom", {}).get("fieldRef", {}).get("fieldPath")
    if field_path in ("metadata.name", "metadata.namespace"):
        return pod["metadata"][field_path.removeprefix("metadata.")]
    return _expanded(variable.get("value", ""), earlier_variables)


@contextmanager
def running_pod(cluster, namespace, template, command, root="/", user=65532, env=()):
    """The API server admits the Pod. `command` turns its container into a command line, which binds loopback only."""
    pod = cluster.api.create("pods", namespace, name := unique("pod"), spec=template["spec"])
    [container], folder = pod["spec"]["containers"], cluster._folder / name
    (folder / "account").mkdir(parents=True)
    for file, text in account_files(cluster, namespace, pod):
        (folder / "account" / file).write_text(text)
    services = cluster.api.items("services", SYSTEM_NS)
    (folder / "hosts").write_text(
        "".join(f"{s['spec']['clusterIP']} {s['metadata']['name']}.{SYSTEM_NS}.svc\n" for s in services)
    )
    variables = {
        "KUBERNETES_SERVICE_HOST": "127.0.0.1",
        "KUBERNETES_SERVICE_PORT": str(cluster._plane.port),
        **dict(env),
    }
    for variable in container.get("env", ()):
        variables[variable["name"]] = _value_of(variable, pod, variables)
    container["args"] = [_expanded(argument, variables) for argument in container.get("args", ())]
    assert container["securityContext"]["readOnlyRootFilesystem"]
    flags = [
        "--unshare-user",
        "--die-with-parent",
        "--uid",
        user,
        "--clearenv",
        "--ro-bind",
        root,
        "/",
        "--dev",
        "/dev",
        "--tmpfs",
        "/run",
    ]
    flags += [
        "--ro-bind",
        folder / "account",
        POD_ACCOUNT.removeprefix("/var"),
        "--ro-bind",
        folder / "hosts",
        "/etc/hosts",
    ]
    flags += [
        word
        for each in container["volumeMounts"]
        if each["mountPath"] != POD_ACCOUNT
        for word in ("--tmpfs", each["mountPath"])
    ]
    # The test's own tree may lie under what the Pod mounts.
    flags += ["--ro-bind", *[ROOT] * 2] if root == "/" else []
    flags += [word for key, value in variables.items() for word in ("--setenv", key, value)]
    with cluster.running(container["name"], tool("bwrap"), *flags, *command(container)) as child:
        yield child
