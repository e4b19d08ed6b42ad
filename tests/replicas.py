"""Stand-ins for the Pods of a sharded viewer, and what the audit log says of their writes."""

import itertools
import json
import threading
from collections import namedtuple
from contextlib import suppress
from datetime import datetime

import urllib3

from support import eventually, path

LEASES = "leases.coordination.k8s.io"
_POD = "authentication.kubernetes.io/pod-name"
_Write = namedtuple("_Write", "began ended pod")


class Elector:
    """Takes and renews the Lease "leader" in a thread, as client-go does but with shorter times."""

    def __init__(self, client, identity):
        self.lease = None  # the last Lease that was written
        self.awake = threading.Event()  # a test clears this to pause the renewals
        self._client = client
        self._spec = {"holderIdentity": identity, "leaseDurationSeconds": 4}
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)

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
                found = self._client.send("GET", target)
                if found.status == 404:
                    body = {"metadata": {"name": "leader"}, "spec": self._spec}
                    reply = self._client.send("POST", path(LEASES, "default"), body)
                else:
                    reply = self._client.send("PUT", target, {**found.json(), "spec": self._spec})
                if reply.status < 300:
                    self.lease = reply.json()


def audit_flags(folder, *users):
    """Returns the API server's flags for a log of these users' writes, which `turns` reads."""
    rule = {"level": "Metadata", "users": users, "verbs": ["create", "update", "patch", "delete", "deletecollection"]}
    policy = {"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": ["RequestReceived"], "rules": [rule]}
    (folder / "policy.json").write_text(json.dumps(policy))
    return f"--audit-policy-file={folder / 'policy.json'}", f"--audit-log-path={folder / 'audit.log'}"


def turns(folder, namespaces):
    """Returns for each namespace the Pods that wrote there, in turn, as (pod, first write began, last write ended).

    Fails if the writes of two Pods overlap. Refused writes count too.
    """
    writes = {name: [] for name in namespaces}
    whole_lines, _, _ = (folder / "audit.log").read_text().rpartition("\n")
    for entry in map(json.loads, whole_lines.splitlines()):
        namespace = entry.get("objectRef", {}).get("namespace")
        if namespace in writes:
            began = datetime.fromisoformat(entry["requestReceivedTimestamp"]).timestamp()
            ended = datetime.fromisoformat(entry["stageTimestamp"]).timestamp()
            writes[namespace].append(_Write(began, ended, entry["user"]["extra"][_POD][0]))
    found = {}
    for namespace, written in writes.items():
        found[namespace] = []
        for pod, group in itertools.groupby(sorted(written), key=lambda write: write.pod):
            run = list(group)
            found[namespace].append((pod, run[0].began, max(write.ended for write in run)))
        for (_, _, ended), (_, next_began, _) in itertools.pairwise(found[namespace]):
            assert ended < next_began, (namespace, found[namespace])
    return found
