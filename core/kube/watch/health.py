"""Deciding when a watcher counts as down and as up again, and telling the log and the watcher's sink."""

import logging
from collections.abc import Callable

from prometheus_client import Counter

from nsgate.core.base.errors import Problem
from nsgate.core.base.logs import LogOnce
from nsgate.core.kube.discovery import NotServed
from nsgate.core.kube.errors import Expired

log = logging.getLogger("nsgate")
ERRORS = Counter("nsgate_watch_errors", "Lists and watches that failed.", ["resource"])

_FAILURES_UNTIL_DOWN = 3  # A new RoleBinding takes a moment to apply, so the first failures are not reported.


class WatchHealth:
    """The health of one watcher, which counts as down from its third failure in a row.

    The watcher is up again when an event comes, or when a watch lasts until the server ends it. It is also up again as
    soon as a watch opens, unless the last failure was that of a watch that had opened and delivered no event.

    `report` is called with the error whenever the reason for being down changes, and with None on recovery.
    `missing_resources` is shared by all watchers of a resource, so that a missing CRD is logged only once.
    """

    def __init__(
        self, title: str, resource: str, report: Callable[[Problem | None], None], missing_resources: LogOnce
    ) -> None:
        self.failures = 0  # in a row
        self.awaits_first_event = False  # A watch is open, and has delivered no event yet.
        self._title = title
        self._resource = resource
        self._report = report
        self._missing_resources = missing_resources
        self._errors = ERRORS.labels(resource)
        self._failed_after_opening = False
        self._down = LogOnce()

    def opened(self) -> None:
        """Notes that the API server has accepted a watch."""
        if not self._failed_after_opening:
            self._recover()
        self.awaits_first_event = True

    def worked(self) -> None:
        """Notes that the open watch has delivered an event, or has ended normally."""
        self.failures = 0
        self.awaits_first_event = False
        self._failed_after_opening = False
        self._recover()

    def failed(self, error: Problem) -> None:
        """Notes that a list or a watch has failed."""
        log.debug("watching %s failed: %s", self._title, error)
        is_routine = isinstance(error, Expired)  # Versions expire in normal operation, and the watcher lists again.
        self.failures += 1
        self._failed_after_opening = self.awaits_first_event and not is_routine
        self.awaits_first_event = False
        if is_routine:
            return
        if not isinstance(error, NotServed):
            self._errors.inc()
        if self.failures >= _FAILURES_UNTIL_DOWN:
            self._report_down(error)

    def _report_down(self, error: Problem) -> None:
        level = logging.WARNING
        if isinstance(error, NotServed):
            self._missing_resources.say(f"cannot watch, and will keep trying: {error}", self._resource)
            level = logging.DEBUG
        is_new = self._down.say(f"cannot watch {self._title}, and will keep trying: {error}", level=level)
        if is_new:
            self._report(error)

    def _recover(self) -> None:
        was_down = self._down.forget()
        if was_down:
            log.info("watching %s again", self._title)
            self.failures = 0
            self._report(None)
