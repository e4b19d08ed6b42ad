"""The Job that Helm runs before an uninstall, as the finalizers that nsgate has placed would else hold namespaces."""

from nsgate.core.base.yamlio import Json
from nsgate.core.kube.kinds import LEASES, REGISTRATIONS, ROLE_BINDINGS
from nsgate.core.model import install, status
from nsgate.core.model.config import Config
from nsgate.core.model.grants import RBAC
from nsgate.deploy.render import cert_manager, policy_engine
from nsgate.deploy.render.manifests import processes
from nsgate.deploy.render.objects import manifest
from nsgate.deploy.render.rbac import role, rules
from nsgate.deploy.render.slots import Labelled, Value
from nsgate.deploy.render.workloads import pod_of


def uninstall_hook(config: Config, system_ns: str) -> list[Json]:
    """Its rights exist only while it runs."""
    name, account = install.process_name("uninstall"), install.account("uninstall", system_ns)
    stopped = [
        *(kind.resource for kind in (*REGISTRATIONS, *policy_engine.KINDS, ROLE_BINDINGS)),
        f"clusterrolebindings.{RBAC}",
    ]
    changed = [*config.tagging, *(resource for resource, _ in status.finalizers_of(config)), ROLE_BINDINGS.resource]
    everywhere = rules(stopped, ("get", "list", "delete")) + rules(changed, ("list", "patch"))
    everywhere += rules(["deployments.apps", cert_manager.CERTIFICATES.resource], ["list"])
    everywhere += rules(["configmaps"], ("list", "delete"), [install.CA_MAP])
    here = rules(["configmaps", LEASES.resource], ("get", "list", "delete"))
    here += rules(["secrets"], ("get", "delete"), cert_manager.ALL_SECRETS)
    here += rules([cert_manager.CERTIFICATES.resource], ["delete"], [cert_manager.CA, install.TLS_SECRET])
    here += rules(["deployments.apps"], ["delete"], map(install.process_name, processes(config)))
    args: list[object] = ["uninstall", "--yes", "--leave-manifests", f"--namespace={system_ns}"]
    # A quota or a policy that asks every Pod for resources or labels must not stop the uninstall.
    pod = {**pod_of("uninstall", args, resources=Value("keeper.resources")), "restartPolicy": "Never"}
    template = {"metadata": {"labels": Labelled(dict.fromkeys(install.LABELS, name))}, "spec": pod}
    objects = [
        manifest("v1", "ServiceAccount", name, system_ns),
        *role(name, None, everywhere, account),
        *role(name, system_ns, here, account),
        manifest("batch/v1", "Job", name, system_ns, spec={"backoffLimit": 3, "template": template}),
    ]
    for obj in objects:
        obj["metadata"]["labels"] = dict.fromkeys(install.LABELS, name)  # so that it does not remove itself
        obj["metadata"]["annotations"] = {
            "helm.sh/hook": "pre-delete",
            "helm.sh/hook-weight": "1" if obj["kind"] == "Job" else "0",
            "helm.sh/hook-delete-policy": "before-hook-creation,hook-succeeded",
        }
    return objects
