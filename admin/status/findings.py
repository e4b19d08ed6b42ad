"""`Finding`, which is what a check of `nsgate status` reports, and the fixes that several checks share."""

from typing import NamedTuple

from nsgate.core.model import install

APPLY_MANIFESTS = "apply the output of `nsgate manifests` again"
RUN_PRUNE = "run `nsgate prune`"
RUN_AS_ADMIN = "run this as a cluster admin"


class Finding(NamedTuple):
    """One thing that is wrong, and what to do about it. Any Finding makes the command exit with 1."""

    problem: str
    fix: str


def see_logs(process: str, system_ns: str) -> str:
    return f"see `kubectl logs -n {system_ns} deployment/{install.process_name(process)}`"
