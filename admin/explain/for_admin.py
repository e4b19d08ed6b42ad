"""`nsgate explain` for someone who may read nsgate's config and status, and so gets the whole answer."""

from dataclasses import dataclass

from nsgate.admin.explain.targets import Target, find_target, in_no_scope
from nsgate.admin.reading.drains import advice_on_drain
from nsgate.admin.reading.shards import ShardSet, read_shards
from nsgate.admin.reading.snapshot import Snapshot
from nsgate.admin.reading.terminating import deletion_blockers
from nsgate.core.base.yamlio import Json
from nsgate.core.kube.client.api import METADATA
from nsgate.core.kube.kinds import CLUSTER_ROLES, NAMESPACES, ROLE_BINDINGS
from nsgate.core.model.drain import in_words
from nsgate.core.model.grants import Binding, wanted_bindings
from nsgate.core.model.opting_in import near_misses
from nsgate.core.model.scope import Scope
from nsgate.core.model.status import UNNAMED, Draining
from nsgate.core.runtime.blockers import Blockers
from nsgate.core.sharding.assignment import pod_of


async def explain_to_admin(snapshot: Snapshot, namespace: str, reference: str | None) -> list[Json]:
    """Returns a row for each scope: whether it serves the namespace, or the object KIND/NAME in it, and why."""
    api = snapshot.installed.api
    snapshot.labels(namespace)  # raises a Problem for an unknown namespace
    scopes = list(snapshot.config.scopes)
    target = None
    if reference:
        known = {resource.name for scope in scopes for resource in scope.resources}
        target = await find_target(snapshot.discovery, api, namespace, reference, known)
        if not target:
            return [in_no_scope(reference)]
        scopes = [scope for scope in scopes if target.resource in (*scope.tagged, *scope.namespaced)]

    blockers = []
    if namespace in snapshot.terminating:
        stored = await api.get(NAMESPACES.path(name=namespace))
        blockers = await deletion_blockers(snapshot, stored) if stored else []
    shard_sets = await read_shards(snapshot.installed, snapshot.config)
    question = _Question(snapshot, namespace, target, blockers, shard_sets)
    return [await question.answer(scope) for scope in scopes]


@dataclass(frozen=True)
class _Question:
    """What was asked about, with the facts that the answers of all scopes share."""

    snapshot: Snapshot
    namespace: str
    target: Target | None
    deletion_blockers: list[str]
    shard_sets: list[ShardSet]

    async def answer(self, scope: Scope) -> Json:
        snapshot = self.snapshot
        namespace = self.namespace
        reasons_not_member = snapshot.reasons_not_member(scope, namespace)
        is_member = not reasons_not_member
        is_served = is_member or namespace in snapshot.recorded_namespaces(scope)

        why = reasons_not_member or [_why_member(scope)]
        if namespace in snapshot.status.draining(scope.name) and namespace not in snapshot.terminating:
            why.insert(0, "it has opted out and stays served until the operator is done")
        why += near_misses(scope.namespaces.selector, snapshot.labels(namespace), snapshot.config.selected_keys)
        if snapshot.is_held_back(scope.name, namespace):
            verb = "leaves" if is_member else "joins"
            why.append(f"an edit by which it {verb} waits for `nsgate confirm {scope.name}`")
        why += await self._about_drain(scope)
        if self.deletion_blockers and is_served:
            why.append(f"it is being deleted, and is held by {'; '.join(self.deletion_blockers)}")
        if self.target and self.target.resource in scope.tagged:
            why += self._about_tag(scope, self.target, is_served)
            is_served = is_served and scope.tag.is_on(self.target.labels)
        if is_member:
            why += await self._about_missing_grants(scope)
        if is_served:
            why += self._about_shards(scope)
        return {"scope": scope.name, "served": is_served, "why": why}

    async def _about_drain(self, scope: Scope) -> list[str]:
        drain = self.snapshot.status.draining(scope.name).get(self.namespace)
        if not drain:
            return []
        waiting_for = await self._awaited_by(scope, drain)
        reasons = [f"it is draining, and waits for {in_words(waiting_for)}"]
        advice = advice_on_drain(self.snapshot, scope, self.namespace, drain)
        if advice:
            reasons.append(f"to go on, {advice}")
        return reasons

    async def _awaited_by(self, scope: Scope, drain: Draining) -> list[str]:
        """Names what a leaving (draining) namespace waits for. Lists its objects if the status lacks the names."""
        if drain.waiting_for != [UNNAMED]:
            return drain.waiting_for
        blockers = Blockers(self.snapshot.installed.api, self.snapshot.discovery, scope, self.namespace)
        if drain.holds_objects:
            return await blockers.own_objects(granted=True)
        return await blockers.clean_ups(terminating=self.namespace in self.snapshot.terminating, untagged=False)

    def _about_tag(self, scope: Scope, target: Target, is_namespace_served: bool) -> list[str]:
        """Says whether the scope's label (tag) is right on the object, and adds nsgate's reports about the object."""
        tag = scope.tag
        reasons = []
        if tag.is_on(target.labels):
            remark = "" if is_namespace_served else ", which the keeper has yet to remove"
            reasons.append(f"the object has the tag {tag}{remark}")
        elif is_namespace_served and tag.is_missing_from(target.labels):
            reasons.append(f"the object lacks the tag {tag}, which is the label that the operator selects")
        elif is_namespace_served:
            reasons.append(f"its label {tag.key} has another value")
        subject = f"{target.resource} {self.namespace}/{target.name}"
        reasons += [report.message for report in self.snapshot.status.problems() if report.subject == subject]
        return reasons

    async def _about_missing_grants(self, scope: Scope) -> list[str]:
        installed = self.snapshot.installed
        reasons = []
        for binding in wanted_bindings(scope, installed.system_ns):
            if not await installed.api.get(ROLE_BINDINGS.path(self.namespace, binding.name)):
                reasons.append(f"but its RoleBinding {binding.name} is missing: {await self._why_missing(binding)}")
        return reasons

    async def _why_missing(self, binding: Binding) -> str:
        if self.namespace in self.snapshot.terminating:
            return "none can be created in a namespace that is being deleted"
        if not await self.snapshot.installed.api.get(CLUSTER_ROLES.path(name=binding.role), accept=METADATA):
            return f"ClusterRole {binding.role} does not exist"
        for report in self.snapshot.status.problems():
            if report.type == "Grant" and report.subject == self.namespace:
                return report.message
        return "the keeper has yet to create it"

    def _about_shards(self, scope: Scope) -> list[str]:
        reasons = []
        for shard_set in self.shard_sets:
            # The proxy has a set for each sharded operator. The set's name begins with the operator's scope.
            is_of_other_scope = shard_set.process == "proxy" and not shard_set.name.startswith(f"{scope.name}.")
            replica = shard_set.holders.get(self.namespace)
            if replica and not is_of_other_scope:
                reasons.append(f"among the replicas of {shard_set.name} it is with {pod_of(replica)}")
        return reasons


def _why_member(scope: Scope) -> str:
    """Puts the scope's rule into words, as the reason why a namespace is a member."""
    rule = scope.namespaces
    matched = []
    if rule.selector:
        matched.append(",".join(map(str, rule.selector)))
    if rule.names:
        matched.append("namespaces.names")
    if rule.from_config_map:
        matched.append(f"the live list {rule.from_config_map}")
    facts = []
    if matched:
        facts.append(f"matches {' and '.join(matched)}")
    if rule.holding:
        facts.append(f"holds {rule.held_kinds}, or did a moment ago")
    return f"the namespace {', and '.join(facts)}"
