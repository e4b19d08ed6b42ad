"""Stand-ins for the Pods of a sharded viewer, and what the audit log says of their writes."""

import itertools
import json
import threading
from contextlib import suppress
from datetime import datetime

import urllib3

from support import eventually, path

LEASES = "leases.coordination.k8s.io"
_POD = "authentication.kubernetes.io/pod-name"


class Elector:
    """Holds the Lease "leader" as client-go does, if faster. `lease` is the last that it wrote."""

    def __init__(self, client, identity, seconds=4):
        self.lease, self.awake = None, threading.Event()
        self._client, self._spec = client, {"holderIdentity": identity, "leaseDurationSeconds": seconds}
        self._stopped, self._thread = threading.Event(), threading.Thread(target=self._run, daemon=True)

    def __enter__(self):
        self.awake.set()
        self._thread.start()
        eventually(lambda: self.lease)  # an operator starts no watch before it leads
        return self

    def __exit__(self, *_):
        self._stopped.set()
        self._thread.join()

    def _run(self):
        target = path(LEASES, "default", "leader")
        while not self._stopped.wait(0.5 if self.lease else 0.05):
            with suppress(urllib3.exceptions.HTTPError):
                if not self.awake.is_set():
                    continue
                if (found := self._client.send("GET", target)).status == 404:
                    body = {"metadata": {"name": "leader"}, "spec": self._spec}
                    reply = self._client.send("POST", path(LEASES, "default"), body)
                else:
                    reply = self._client.send("PUT", target, {**found.json(), "spec": self._spec})
                self.lease = reply.json() if reply.status < 300 else self.lease


def audit_flags(folder, *users):
    rule = {"level": "Metadata", "users": users, "verbs": ["create", "update", "patch", "delete", "deletecollection"]}
    policy = {"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": ["RequestReceived"], "rules": [rule]}
    (folder / "policy.json").write_text(json.dumps(policy))
    return f"--audit-policy-file={folder / 'policy.json'}", f"--audit-log-path={folder / 'audit.log'}"


def turns(folder, namespaces):
    """For each namespace, each Pod that wrote there in a row, with when its first write began and its last ended.

    Fails if the writes of two Pods overlap. Refused writes count too.
    """
    writes = {name: [] for name in namespaces}
    for entry in map(json.loads, (folder / "audit.log").read_text().rpartition("\n")[0].splitlines()):
        if (name := entry.get("objectRef", {}).get("namespace")) in writes:
            span = (
                datetime.fromisoformat(entry[key]).timestamp() for key in ("requestReceivedTimestamp", "stageTimestamp")
            )
            writes[name].append((*span, entry["user"]["extra"][_POD][0]))
    found = {}
    for name, spans in writes.items():
        runs = ((pod, list(run)) for pod, run in itertools.groupby(sorted(spans), key=lambda each: each[2]))
        found[name] = [(pod, run[0][0], max(end for _, end, _ in run)) for pod, run in runs]
        assert all(one[2] < other[1] for one, other in itertools.pairwise(found[name])), (name, found[name])
    return found
