"""The commands that need no cluster."""

import json
import shlex
import sys
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

from nsgate.cli.flags import ConfigFile, Format, Kubeconfig, Lists, Output, SystemNamespace, read_list
from nsgate.cli.tables import warn
from nsgate.cli.teardown import on_cluster
from nsgate.core.base.errors import Problem, quote
from nsgate.core.base.files import read_text
from nsgate.core.base.logs import printable
from nsgate.core.base.yamlio import dump_yaml
from nsgate.core.kube.selector import parse_labels
from nsgate.core.model import install
from nsgate.core.model.configfile import MAX_BYTES, json_schema, parse_config, read_config
from nsgate.core.runtime.options import check_namespace
from nsgate.deploy.render import engine
from nsgate.deploy.render.manifests import DEFAULT_IMAGE, render, render_namespaced, render_remote, too_large

if TYPE_CHECKING:
    from nsgate.webhook.replay import Outcome

_STARTER = """\
# For completion in an editor: nsgate schema > nsgate.schema.json
# yaml-language-server: $schema=nsgate.schema.json
version: 1
scopes:
  - name: {name}
    namespaces:
      selector: {selector}
      # names: ["team-*", "!team-legacy"]
    resources: {resources}
    # Give an operator a role in each member namespace:
    # grants: [{{clusterRole: my-operator, serviceAccount: my-system/my-operator}}]
    # On opt-out, wait until it has removed its finalizers:
    # drain: {{finalizers: ["example.com/*"]}}
"""


def manifests(
    file: ConfigFile,
    namespace: SystemNamespace = install.DEFAULT_NAMESPACE,
    image: Annotated[str, Option(metavar="REF", help="The image of every process.")] = DEFAULT_IMAGE,
    namespaced: Annotated[
        bool, Option("--namespaced", help="The controller alone, for fixed lists, with nothing cluster-scoped.")
    ] = False,
    remote: Annotated[bool, Option("--remote", help="Only the account that a controller elsewhere needs.")] = False,
    cert_manager: Annotated[bool, Option("--cert-manager", help="Have cert-manager issue the certificates.")] = False,
    external_certificates: Annotated[
        bool, Option("--external-certificates", help="You supply the certificate and the caBundle.")
    ] = False,
    ca_bundle: Annotated[
        str | None, Option(metavar="FILE", help="With --external-certificates: the CAs, in PEM, for every caBundle.")
    ] = None,
    policy_version: Annotated[
        str | None, Option(help="For engine: policy: v1, v1beta1, or auto to ask the cluster.")
    ] = None,
    kubernetes_version: Annotated[
        str | None, Option(metavar="1.N", help="Chooses --policy-version: v1 from 1.36. Default: 1.34.")
    ] = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Print the YAML that installs nsgate for a config."""
    if image.split() != [image]:
        raise Problem(f"--image: {quote(image)} is not an image reference")
    if namespaced + remote + cert_manager + external_certificates > 1:
        raise Problem("choose one of --namespaced, --remote, --cert-manager and --external-certificates")
    if ca_bundle and not external_certificates:
        raise Problem("--ca-bundle goes with --external-certificates")
    if policy_version not in (*engine.VERSIONS, "auto", None):
        raise Problem(f"--policy-version: {quote(policy_version)} is not {' or '.join(engine.VERSIONS)}, or auto")
    config, system_ns = read_config(file), check_namespace(namespace)
    version = engine.version_for(kubernetes_version or "1.34")
    if policy_version == "auto" and any(scope.engine == "policy" for scope in config.scopes):
        policy_version = on_cluster(kubeconfig, namespace, lambda installed: installed.policy_version())
    if remote or namespaced:
        objects = render_remote(config, system_ns) if remote else render_namespaced(config, system_ns, image)
    else:
        objects = render(
            config,
            system_ns,
            image,
            certificates="cert-manager" if cert_manager else "external" if external_certificates else "keeper",
            ca_bundle=_read_cas(ca_bundle) if ca_bundle else b"",
            policy_version=policy_version or version,
        )
    sys.stdout.write(dump_yaml(*objects))
    for warning in (*config.warnings(), *too_large(objects)):
        warn(warning)


def _read_cas(path: str) -> bytes:
    """Only the certificates: the file may hold a key as well."""
    from nsgate.certs.issue import pem
    from nsgate.certs.renew import certificates

    if not (found := certificates(read_text(path, MAX_BYTES).encode())):
        raise Problem(f"--ca-bundle: {path} holds no certificate in PEM")
    return pem(found)


def replay(
    file: ConfigFile,
    reviews: Annotated[
        list[str] | None, Argument(metavar="[FILE]...", help='Files or folders; "-" or nothing for stdin.')
    ] = None,
    namespace_labels: Annotated[
        str | None,
        Option(metavar="K=V,...", help="The labels of each review's namespace. Default: as recorded, else none."),
    ] = None,
    lists: Lists = None,
    namespace: Annotated[
        str | None, Option("--namespace", "-n", help="nsgate's own. Default: as recorded, else nsgate-system.")
    ] = None,
    expect: Annotated[
        str | None, Option(metavar="PATH", help="Saved responses or recordings. Any difference exits with 1.")
    ] = None,
    output: Output = Format.text,
) -> None:
    """Run saved admission reviews through the webhook's decisions."""
    from nsgate.webhook.replay import Expectations, Setting
    from nsgate.webhook.replay import replay as run
    from nsgate.webhook.saved import read_saved

    if not reviews and sys.stdin.isatty():
        raise Problem("name the files or folders that hold the reviews, or pipe them in")
    reviews = reviews or ["-"]
    if [file, expect, *reviews].count("-") > 1:
        raise Problem("stdin can be read only once; give the others as files")
    try:
        labels = None if namespace_labels is None else parse_labels(namespace_labels)
    except ValueError as error:
        raise Problem(f"--namespace-labels: {error}") from None
    config = read_config(file)
    system_ns = namespace and check_namespace(namespace)
    setting = Setting(config, system_ns, labels, dict(read_list(each, config.lists) for each in lists or ()))
    expected = Expectations(read_saved([expect])) if expect else None
    complaints = 0

    def complain(message: str) -> None:
        nonlocal complaints
        complaints += 1
        sys.stdout.flush()
        print(printable(message), file=sys.stderr)

    for saved in read_saved(reviews):
        try:
            if isinstance(saved, Problem):
                raise saved
            outcome = run(saved, setting)
        except Problem as error:
            complain(f"error: {error}")
            continue
        print(json.dumps(outcome.answer) if output == Format.json else _describe(outcome))
        for difference in expected.differences(outcome) if expected else ():
            complain(f"differs: {outcome.where}: {difference}")
    for where in expected.unused() if expected else ():
        complain(f"differs: {where}: no review has this response's uid")
    if expected and complaints:
        complain(f"differences and errors: {complaints}")
    raise Exit(1 if complaints else 0)


def _describe(outcome: "Outcome") -> str:
    request, verdict = outcome.review.request, outcome.verdict
    resource = "/".join(filter(None, (request.resource_name, request.sub_resource)))
    name = "/".join(filter(None, (request.namespace, request.object_name)))
    changed = verdict.labels or verdict.unselected
    result = "refused" if verdict.refusal else "allowed, with changes" if changed else "allowed, unchanged"
    details = verdict.refusal.split("\n") if verdict.refusal else []
    for key, value in () if verdict.refusal else verdict.labels.items():
        if key in request.new.labels:
            details.append(f"- {key}={request.new.labels[key]}")
        if value is not None:
            details.append(f"+ {key}={value}")
    details += [f"warning: {warning}" for warning in verdict.warnings] or outcome.notes
    lines = [f"{outcome.where}: {request.operation} {resource} {name}: {result}", *(f"  {each}" for each in details)]
    return "\n".join(map(printable, lines))


def init(
    file: Annotated[str, Option("--file", "-f", metavar="FILE", help='Where to write, or "-".')] = "config.yaml",
    scope: Annotated[str, Option(help="The first scope's name.")] = "my-operator",
    resource: Annotated[list[str] | None, Option(help="As plural.group. May be repeated. Default: configmaps.")] = None,
) -> None:
    """Write a starting config."""
    selector = json.dumps(f"nsgate.dev/{scope}=true")
    text = _STARTER.format(name=json.dumps(scope), selector=selector, resources=json.dumps(resource or ["configmaps"]))
    parse_config(text, "the new config")
    if file == "-":
        sys.stdout.write(text)
        return
    try:
        with open(file, "x") as new:
            new.write(text)
    except OSError as error:
        raise Problem(f"{file}: {error.strerror}; choose another with -f") from None
    print(f"Wrote {file}. Try it with: nsgate sandbox -f {shlex.quote(file)}")


def schema() -> None:
    """Print the config's JSON Schema, for editors."""
    print(json.dumps(json_schema(), indent=2))


COMMANDS: list[Any] = [init, schema, manifests, replay]
