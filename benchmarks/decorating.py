"""What the decorator spends on the example hook's namespaces, and what each process spends on nothing."""

import json
import sys
import time

import yaml
from probes import cpu_seconds, cpu_when_quiet, peak_memory

from nsgate.deploy.render.manifests import processes
from nsgate.deploy.sandbox._plane import free_port
from support import ROOT, Cluster, eventually, in_parallel, scope_config

_EXAMPLE = ROOT / "examples/profiles"
_IDLE_SECONDS = 30


def decorator(report):
    count, port = report.count(100, 10), free_port()
    manifest = yaml.safe_load((_EXAMPLE / "decorator.yaml").read_text().replace(":8000", f":{port}"))
    document = json.loads(scope_config(viewers=["default/viewer"]))
    document["decorators"] = [{"scope": "a", "controller": manifest}]
    with (
        Cluster(json.dumps(document)) as cluster,
        cluster.running("hook", sys.executable, _EXAMPLE / "hook.py", f"127.0.0.1:{port}"),
    ):
        _idle(report, cluster)
        before = cpu_seconds(pid := cluster.pid("decorator"))
        in_parallel(lambda _: cluster.api.new_namespace(**{"a": "on", "example.com/profile": "true"}), range(count))
        eventually(lambda: sum(obj["metadata"]["name"] == "viewer" for obj in cluster.api.items("services")) == count)
        cpu = f"{1000 * (cpu_when_quiet(pid) - before) / count:.0f} ms for each namespace"
        load = f"{count} namespaces, {cluster.metric('decorator', 'nsgate_watches'):.0f} watches"
        report.usage("decorator", load, peak_memory(pid), cpu)


def _idle(report, cluster):
    pids = {process: cluster.pid(process) for process in processes(cluster._config)}
    before = {process: cpu_when_quiet(pid) for process, pid in pids.items()}
    time.sleep(_IDLE_SECONDS)
    for process, pid in pids.items():
        millicores = 1000 * (cpu_seconds(pid) - before[process]) / _IDLE_SECONDS
        report.usage(process, "idle", peak_memory(pid), f"{millicores:.1f} millicores")
