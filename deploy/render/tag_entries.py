"""Renders the webhook entries that keep a scope's label (tag) on objects in its namespaces (members), and off others.

An entry is one item of a webhook configuration's `webhooks`. Its selectors and matchConditions match only the writes on
which `webhook/decide.py` would act, so the API server does not call the webhook for an object whose tag is right.

The API server evaluates all of an entry's matchConditions, even after one is false. So the tests are joined by && into
one condition, which stops at the first test that is false. `registrations.py` and `policy_engine.py` use the entries.
"""

from collections.abc import Iterable

from nsgate.core.base.yamlio import Json
from nsgate.core.kube.selector import Term
from nsgate.core.model import install
from nsgate.core.model.membership import NAME_LABEL, cel, cel_label, compile_rule
from nsgate.core.model.scope import Scope
from nsgate.deploy.render.objects import admission_rules, named_expressions
from nsgate.webhook.decide import Phase
from nsgate.webhook.review import WRITES

_TIMEOUT_SECONDS = 5
_ABSENT = cel("?")  # stands for a missing label, as no label can have this value
# CEL for a new Job to which the API server is about to give its template's labels. The webhook leaves such a Job alone.
_JOB_AWAITS_LABELS = (
    "request.operation == 'CREATE' && request.resource.group == 'batch' && request.resource.resource == 'jobs' && "
    "!dyn(object).spec.?manualSelector.orValue(false) && (!has(object.metadata.labels) || "
    "dyn(object).metadata.labels == dyn(object).spec.template.?metadata.?labels.orValue({}))"
)


def webhook_entry(name: str, path: str, system_ns: str, rules: list[Json]) -> Json:
    """Returns an entry that calls nsgate's webhook at `path`, and fails open."""
    service = {"namespace": system_ns, "name": install.process_name("webhook"), "port": install.TLS_PORT, "path": path}
    return {
        "name": name,
        "clientConfig": {"service": service},
        "admissionReviewVersions": ["v1", "v1beta1"],
        "sideEffects": "None",
        "failurePolicy": "Ignore",
        "timeoutSeconds": _TIMEOUT_SECONDS,
        "rules": rules,
    }


class TagEntries:
    """The entries of one scope in one phase, which is "mutate" or "validate"."""

    def __init__(self, phase: Phase, scope: Scope, system_ns: str) -> None:
        self._phase = phase
        self._scope = scope
        self._system_ns = system_ns

        # The remaining attributes are CEL tests of the request, and of the tag on the object that is written.
        tag = scope.tag
        value = cel(tag.value)
        new = f"{cel_label('object', tag.key)}.orValue({_ABSENT})"
        old = f"(oldObject == null ? {_ABSENT} : {cel_label('oldObject', tag.key)}.orValue({_ABSENT}))"
        self._is_not_keeper = f"request.userInfo.username != {cel(install.username('keeper', system_ns))}"
        self._changes_tag = f"{new} != {old}"
        self._lacks_tag = f"{new} == {_ABSENT}" if tag.borrowed else f"{new} != {value}"
        self._adds_tag = f"{new} == {value} && {old} != {value}"
        # The write removes a tag that the object must keep if its namespace is draining.
        self._drops_needed_tag = f"{self._lacks_tag} && {old} == {value}"
        if not scope.tags_while_draining:
            self._drops_needed_tag += " && has(object.metadata.finalizers)"

    def inside(self) -> Json:
        """Returns the entry for an object in a member namespace that lacks the tag."""
        scope = self._scope
        membership = compile_rule(scope, self._system_ns, "request.namespace")
        fails_closed = scope.failure_policy == "Fail"
        tests = [self._is_not_keeper, membership.condition, "object != null", self._lacks_tag]
        if self._phase == "validate" and not fails_closed:
            tests.append(self._changes_tag)
        else:
            # Most kinds ignore labels sent to /status, so a call helps only when the write itself changes the tag.
            tests.append(f"(request.?subResource.orValue('') == '' || {self._changes_tag})")
        if fails_closed:
            tests.append("!has(object.metadata.deletionTimestamp)")  # an outage must not block removing a finalizer
        if "jobs.batch" in scope.tagged:
            tests.append(f"!({_JOB_AWAITS_LABELS})")

        not_in_system_ns = Term(NAME_LABEL, "NotIn", (self._system_ns,))
        entry = self._entry("inside", "inside", (*membership.terms, not_in_system_ns))
        # The selector skips the CEL for an object that is tagged both before and after the write.
        is_untagged = Term(scope.tag.key, "NotIn", (scope.tag.value,))
        entry["objectSelector"] = {"matchExpressions": [is_untagged.expression()]}
        entry["matchConditions"] = named_expressions({"wrong-tag": " && ".join(tests)})
        if fails_closed and self._phase == "mutate":
            entry["failurePolicy"] = "Fail"
        return entry

    def outside(self) -> list[Json]:
        """Returns the entries for the namespaces that are not members.

        A selector cannot say "or", so each reason for not being a member has an entry.
        No two entries match one namespace.
        """
        namespaces = self._scope.namespaces
        membership = compile_rule(
            self._scope, self._system_ns, "request.namespace", named=bool(namespaces.from_config_map)
        )
        entries = []
        for index, term in enumerate(membership.terms):
            fails_first_at_this_term = (*membership.terms[:index], term.negated())
            entries.append(self.outside_entry(f"outside-{index + 1}", fails_first_at_this_term))
        if namespaces.live_list and self._phase == "mutate":
            # Only the webhook knows the live list, so it is asked about every namespace that the selector admits.
            by_name = self.outside_entry("outside-by-name", membership.terms, side="unlisted")
        else:
            by_name = self.outside_entry("outside-by-name", membership.terms, condition=f"!({membership.condition})")
        return [*entries, by_name]

    def outside_entry(
        self, name: str, terms: Iterable[Term] = (), *, side: str = "outside", condition: str | None = None
    ) -> Json:
        """Returns an entry for a write outside the scope that adds the tag, or removes a tag that a drain needs.

        The entry matches in the namespaces that meet the selector's `terms` and the CEL `condition`.
        """
        is_wrong = self._adds_tag
        if self._scope.drains and self._phase == "mutate":
            is_wrong = f"({self._adds_tag}) || ({self._drops_needed_tag})"
        tests = [condition] if condition else []
        tests += [self._is_not_keeper, "object != null", f"({is_wrong})"]
        entry = self._entry(name, side, terms)
        # The selector skips the CEL for an object that is untagged both before and after the write, as most are.
        entry["objectSelector"] = {"matchLabels": {self._scope.tag.key: self._scope.tag.value}}
        entry["matchConditions"] = named_expressions({"wrong-tag": " && ".join(tests)})
        return entry

    def draining(self) -> Json:
        """Returns the entry for an object that a viewer creates, and that the entry `inside` has left untagged.

        Only the webhook knows whether that object's namespace is draining.
        """
        entry = self._entry("draining", "draining", ())
        entry["rules"] = admission_rules(self._scope.tagged, ["CREATE"])
        is_viewer = f"request.userInfo.username in {cel(self._scope.viewer_names)}"
        entry["matchConditions"] = named_expressions({"by-viewer": is_viewer, "wrong-tag": self._lacks_tag})
        return entry

    def _entry(self, name: str, side: str, terms: Iterable[Term]) -> Json:
        """Returns an entry with no conditions yet. `side` ends its path, and tells the webhook which entry matched."""
        scope = self._scope
        rules = admission_rules(scope.tagged, WRITES, ["status"])
        path = f"/{self._phase}/{scope.name}/{side}"
        entry = webhook_entry(f"{name}.{scope.name}.nsgate.dev", path, self._system_ns, rules)
        expressions = [term.expression() for term in terms]
        if expressions:
            entry["namespaceSelector"] = {"matchExpressions": expressions}
        if self._phase == "mutate":
            entry["reinvocationPolicy"] = "IfNeeded"
        return entry
