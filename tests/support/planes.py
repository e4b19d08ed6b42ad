"""One control plane for all the modules that a pytest worker runs, as starting kube-apiserver costs seconds of CPU.

Between two modules, etcd gets back the keys and values that it had when the API server had just started. That happens
in etcd itself, so no finalizer, webhook or policy that a test left behind can stand in the way.
"""

import base64
import itertools
import shutil
import signal
import tempfile
from contextlib import contextmanager
from pathlib import Path

import urllib3

from nsgate.core.base.errors import Problem
from nsgate.deploy.sandbox._plane import ControlPlane
from support.objects import ADMISSION, encoded, unique
from support.waiting import becomes, eventually

FLAGS = (
    "--etcd-compaction-interval=0",  # so that a module meets the same history however long the plane has run
    "--enable-priority-and-fairness=false",  # which saves CPU; the suites with planes of their own have it on
)
_ALL_KEYS = {"key": encoded(b"/registry/"), "range_end": encoded(b"/registry0")}
_SERVER_LEASE = b"/registry/leases/kube-system/apiserver-"  # the API server keeps renewing this key
_MAX_CHANGED_KEYS = 2000  # beyond this many, a new plane is cheaper than a reset
# The API server admits and routes requests by its caches of these lists.
_CACHED_LISTS = (
    "/api/v1/namespaces",
    "/api/v1/services",
    "/apis/apiextensions.k8s.io/v1/customresourcedefinitions",
    "/apis/apiregistration.k8s.io/v1/apiservices",
    "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings",
    f"{ADMISSION}/mutatingwebhookconfigurations",
    f"{ADMISSION}/validatingwebhookconfigurations",
)
_idle = []  # at most one plane


@contextmanager
def shared_plane():
    """Lends out a control plane that is as good as new. While it is lent, a second caller gets another."""
    plane = _idle.pop() if _idle else None
    if plane and not plane.reset():
        plane.remove()
        plane = None
    if not plane:
        plane = ReusablePlane(Path(tempfile.mkdtemp(prefix="nsgate-")), FLAGS)
        plane.start()
    try:
        yield plane
    finally:
        plane.stop_controller_manager()
        remove_idle_plane()
        _idle.append(plane)


def remove_idle_plane():
    while _idle:
        _idle.pop().remove()


def await_policies(plane):
    """Waits until the API server enforces just the ValidatingAdmissionPolicies that are stored.

    The API server compiles all policies together once a second. So this adds one more policy, and waits until that
    policy refuses a dry run.
    """
    name = unique("marker")
    rule = {"apiGroups": ["scheduling.k8s.io"], "apiVersions": ["v1"], "resources": ["priorityclasses"]}
    policy = {
        "matchConstraints": {"resourceRules": [{**rule, "operations": ["CREATE"], "resourceNames": [name]}]},
        "validations": [{"expression": "false"}],
    }
    specs = {
        f"{ADMISSION}/validatingadmissionpolicies": policy,
        f"{ADMISSION}/validatingadmissionpolicybindings": {"policyName": name, "validationActions": ["Deny"]},
    }

    def is_refused():
        try:
            plane.request("POST", "/apis/scheduling.k8s.io/v1/priorityclasses?dryRun=All", {"metadata": {"name": name}})
        except Problem as refusal:
            return f"ValidatingAdmissionPolicy '{name}'" in str(refusal)
        return False

    for collection, spec in specs.items():
        plane.request("POST", collection, {"metadata": {"name": name}, "spec": spec})
    eventually(is_refused)
    for collection in specs:
        plane.request("DELETE", f"{collection}/{name}")


class ReusablePlane(ControlPlane):
    """A control plane that remembers its first state, and can return to it."""

    def start(self):
        try:
            super().start()
            await_policies(self)  # by then, the API server has made its own objects
            stored = self._etcd("range", **_ALL_KEYS)["kvs"]
            self._first_values = {entry["key"]: entry["value"] for entry in stored}
            self._clean_revisions = {entry["key"]: int(entry["mod_revision"]) for entry in stored}
            self._first_names = self._cached_names()
            self._first_files = set(self.folder.iterdir())
        except BaseException:
            self.remove()
            raise

    def stop_controller_manager(self):
        """Kills kube-controller-manager. Each module chooses its own controllers, and none may act during a reset."""
        if manager := self.children.pop("kube-controller-manager", None):
            manager.stop(signal.SIGKILL)

    def remove(self):
        self.stop()
        shutil.rmtree(self.folder, ignore_errors=True)

    def reset(self):
        """Undoes all that a module did. Returns False if the plane should be replaced instead."""
        running = {name for name, child in self.children.items() if child.process.poll() is None}
        if running != {"etcd", "kube-apiserver"}:
            return False
        for file in set(self.folder.iterdir()) - self._first_files:
            if file.is_dir():
                shutil.rmtree(file)
            else:
                file.unlink()
        # A request of a killed process can still land, and the API server reacts to deletions, so check again.
        for _ in range(3):
            changed = self._changed_keys()
            if not changed:
                becomes(self._cached_names, self._first_names)
                return True
            if len(changed) > _MAX_CHANGED_KEYS:
                return False
            for key in changed:
                self._restore(key)
            await_policies(self)
        return False

    def _changed_keys(self):
        """Returns the keys that were added, changed or deleted, newest first: an object goes before its CRD."""
        stored = self._etcd("range", **_ALL_KEYS, keys_only=True)["kvs"]
        revisions = {entry["key"]: int(entry["mod_revision"]) for entry in stored}
        created = {entry["key"]: int(entry["create_revision"]) for entry in stored}
        changed = [
            key
            for key in revisions.keys() | self._clean_revisions.keys()
            if revisions.get(key) != self._clean_revisions.get(key)
            and not base64.b64decode(key).startswith(_SERVER_LEASE)
        ]
        return sorted(changed, key=lambda key: created.get(key, 0), reverse=True)

    def _restore(self, key):
        """Gives a key its first value back, or deletes the key if it is new.

        Keys are not batched, as a watcher that resumes inside a revision would miss that revision's other keys.
        """
        if key in self._first_values:
            reply = self._etcd("put", key=key, value=self._first_values[key])
            self._clean_revisions[key] = int(reply["header"]["revision"])
        else:
            self._etcd("deleterange", key=key)

    def _cached_names(self):
        """Returns the names in the API server's caches, and the groups that it offers in discovery."""
        lists = [self.request("GET", f"{collection}?resourceVersion=0")["items"] for collection in _CACHED_LISTS]
        names = [obj["metadata"]["name"] for obj in itertools.chain(*lists)]
        groups = [group["name"] for group in self.request("GET", "/apis")["groups"]]
        return sorted(names + groups)

    def _etcd(self, verb, **request):
        """Calls etcd's JSON gateway, in which keys and values are base64."""
        reply = urllib3.request("POST", f"{self.etcd}/v3/kv/{verb}", json=request, timeout=60)
        assert reply.status == 200, reply.data
        return reply.json()
