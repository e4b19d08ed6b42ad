"""Renders the Job that Helm runs before it uninstalls the chart.

The Job runs `nsgate uninstall`. Without it, the finalizers that nsgate has placed would keep namespaces from being
deleted. The Job's account and rights are hooks too, so they exist only while the Job runs.
"""

from nsgate.core.base.yamlio import Json
from nsgate.core.kube.kinds import LEASES, REGISTRATIONS, ROLE_BINDINGS
from nsgate.core.model import install, status
from nsgate.core.model.config import Config
from nsgate.core.model.grants import RBAC
from nsgate.deploy.render import cert_manager, policy_engine
from nsgate.deploy.render.manifests import processes
from nsgate.deploy.render.objects import labels_outside_install, manifest
from nsgate.deploy.render.roles import bound_role, rules
from nsgate.deploy.render.slots import Labels, Value
from nsgate.deploy.render.workloads import pod_spec


def uninstall_hook(config: Config, system_ns: str) -> list[Json]:
    name = install.process_name("uninstall")
    account = install.account("uninstall", system_ns)
    objects = [manifest("v1", "ServiceAccount", name, system_ns)]
    objects += bound_role(name, None, _cluster_rules(config), account)
    objects += bound_role(name, system_ns, _system_rules(config), account)
    objects.append(_job(name, system_ns))
    for obj in objects:
        obj["metadata"]["labels"] = labels_outside_install(name)  # so that the Job does not remove itself
        obj["metadata"]["annotations"] = {
            "helm.sh/hook": "pre-delete",
            "helm.sh/hook-weight": "1" if obj["kind"] == "Job" else "0",
            "helm.sh/hook-delete-policy": "before-hook-creation,hook-succeeded",
        }
    return objects


def _cluster_rules(config: Config) -> list[Json]:
    deleted = [kind.resource for kind in (*REGISTRATIONS, *policy_engine.KINDS, ROLE_BINDINGS)]
    deleted.append(f"clusterrolebindings.{RBAC}")
    with_finalizers = [resource for resource, _ in status.finalizers_of(config)]
    patched = [*config.tagging, *with_finalizers, ROLE_BINDINGS.resource]
    allowed = rules(deleted, ("get", "list", "delete"))
    allowed += rules(patched, ("list", "patch"))
    allowed += rules(["deployments.apps", cert_manager.CERTIFICATES.resource], ["list"])
    allowed += rules(["configmaps"], ("list", "delete"), [install.CA_MAP])
    return allowed


def _system_rules(config: Config) -> list[Json]:
    deployments = [install.process_name(process) for process in processes(config)]
    allowed = rules(["configmaps", LEASES.resource], ("get", "list", "delete"))
    allowed += rules(["secrets"], ("get", "delete"), cert_manager.ALL_SECRETS)
    allowed += rules([cert_manager.CERTIFICATES.resource], ["delete"], [cert_manager.CA, install.TLS_SECRET])
    allowed += rules(["deployments.apps"], ["delete"], deployments)
    return allowed


def _job(name: str, system_ns: str) -> Json:
    args: list[object] = ["uninstall", "--yes", "--leave-manifests", f"--namespace={system_ns}"]
    # The Pod has resources and the user's labels, so that no quota or policy that asks for those stops the uninstall.
    pod = pod_spec("uninstall", args, {"resources": Value("keeper.resources")})
    pod["restartPolicy"] = "Never"
    template = {"metadata": {"labels": Labels(labels_outside_install(name))}, "spec": pod}
    return manifest("batch/v1", "Job", name, system_ns, spec={"backoffLimit": 3, "template": template})
