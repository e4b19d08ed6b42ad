"""From a finished adoption to its report: each account's rights, and what the user should know."""

from collections.abc import Iterator
from dataclasses import dataclass

from nsgate.core.base.yamlio import Json
from nsgate.core.model import routes
from nsgate.core.model.adoptions import ADOPTION_LABEL, Adoption
from nsgate.core.model.routes import Route
from nsgate.core.model.scope import Scope
from nsgate.deploy.adopt.confine import webhooks
from nsgate.deploy.adopt.confine.outside_members import keeps_own_namespace
from nsgate.deploy.adopt.confine.split_roles import AccountRights
from nsgate.deploy.adopt.identify import rules
from nsgate.deploy.adopt.identify.access import footholds_of, reach_of
from nsgate.deploy.adopt.identify.accounts import Accounts, account_of, is_shared_namespace, namespace_of, subjects_of
from nsgate.deploy.adopt.identify.kinds import Kinds
from nsgate.deploy.adopt.identify.profile import Profile
from nsgate.deploy.adopt.identify.roles import KNOWN_RULES
from nsgate.deploy.adopt.manifest import Manifest
from nsgate.deploy.adopt.options import Options
from nsgate.deploy.adopt.report.output import AccountReport, Report

_MAX_NAMED = 20


@dataclass(frozen=True)
class Outcome:
    manifests: list[Manifest]
    options: Options
    kinds: Kinds
    accounts: Accounts
    rights: dict[str, AccountRights]
    adoption: Adoption
    scope: Scope
    profile: Profile | None
    had_within: dict[str, list[Route]]  # by account, what `routes_within_namespaces` found in the input

    def report(self, earlier_warnings: list[str]) -> Report:
        unknown_kinds = sorted(self.kinds.unknown)  # before the verdict reads roles that were not split
        managers = self.options.managers or ()
        warnings = [manager.warning() for manager in managers]
        warnings += [*self._on_unknown_kinds(unknown_kinds), *self._on_accounts(), *self._on_objects()]
        warnings += [*self._on_shards(), *earlier_warnings]
        warnings += [note.removesuffix(".") for note in self.profile.notes] if self.profile else []
        return Report(
            scope=self.scope.name,
            adoption=self.adoption.name,
            members=self._members(),
            on_demand=bool(self.scope.namespaces.holding),
            from_cluster=self.options.managers is not None,
            managed_by=[manager.title for manager in managers],
            profile=self.profile.name if self.profile else None,
            accounts=[self._account(account) for account in (*self.rights, *sorted(self.accounts.left_out))],
            unknown_kinds=unknown_kinds,
            drain_objects=list(self.scope.drain_objects),
            drain_finalizers=list(self.scope.drain.finalizers) if self.scope.drain else [],
            warnings=list(dict.fromkeys(warnings)),
            config=str(self.options.config_out),
            uses_own_crds=self._uses_own_crds(),
        )

    def _uses_own_crds(self) -> bool:
        """Whether the manifests hold a CRD and an object of its kind, which kubectl cannot create in one run."""
        specs = [manifest.obj["spec"] for manifest in self.manifests if manifest.kind == "CustomResourceDefinition"]
        defined = {(spec["group"], str(spec["names"].get("kind"))) for spec in specs}
        objects = (manifest.obj for manifest in self.manifests)
        return any((str(obj.get("apiVersion")).partition("/")[0], str(obj.get("kind"))) in defined for obj in objects)

    def _members(self) -> str:
        """The end of a sentence that begins with "The members are the namespaces"."""
        rule = self.scope.namespaces
        parts = [f"with {','.join(map(str, rule.selector))}"] if rule.selector else []
        if rule.holding:
            parts.append(f"that hold {rule.held_kinds}")
        return " ".join(parts) or "that it names"

    def _keeps_own_namespace(self, account: str) -> bool:
        return keeps_own_namespace(account, self.adoption.choices.own_namespace, self.options.system_ns)

    def _account(self, account: str) -> AccountReport:
        is_adopted = account in self.rights
        rights = self.rights.get(account, AccountRights())
        closed = self.adoption.closed_routes if is_adopted else []
        reach = reach_of(account, self.manifests, self.kinds, held=closed)
        footholds = footholds_of(account, self.manifests)
        within = rights.granted + [rule for role in rights.foreign_roles for rule in KNOWN_RULES.get(role, ())]
        within += [rule for foothold in footholds.values() for rule in foothold.rules]
        still_open = {*reach.routes, *_routes_within_a_namespace(within, closed)}
        home = None if is_shared_namespace(namespace_of(account)) else namespace_of(account)
        elsewhere = sorted(name for name, foothold in footholds.items() if name != home and foothold.reaches_secrets)
        had = routes.routes_in(rights.before) + self.had_within.get(account, [])
        return AccountReport(
            account=account,
            adopted=is_adopted,
            confined=reach.is_confined and not still_open and not elsewhere,
            reads_all_secrets=reach.reads_all_secrets,
            reaches_secrets_in=elsewhere,
            routes=[route.name for route in routes.ROUTES if route in still_open],
            closed_routes=[route.name for route in closed if route in had and route not in still_open],
            own_namespace=is_adopted and self._keeps_own_namespace(account),
            granted=rules.describe(rights.granted) + [f"all of ClusterRole {name}" for name in rights.foreign_roles],
            cluster_wide=rules.describe(reach.rules) + [f"all of ClusterRole {name}" for name in reach.unread_roles],
        )

    @staticmethod
    def _on_unknown_kinds(unknown: list[str]) -> Iterator[str]:
        if unknown:
            more = f" and {len(unknown) - _MAX_NAMED} more, which -o json lists" if unknown[_MAX_NAMED:] else ""
            yield (
                f"adopt cannot tell whether these are namespaced, so they are granted in members only: "
                f"{', '.join(unknown[:_MAX_NAMED])}{more}. Ask a cluster with --discover, say which are with "
                "--namespaced or --cluster-scoped, or include their CRDs"
            )

    def _on_accounts(self) -> Iterator[str]:
        for account in sorted(self.accounts.left_out):
            yield f"{account} keeps its rights, as --account does not name it"
        for account in sorted(self.accounts.strangers):
            yield f"{account} is taken for another program's account, and keeps its rights (--account)"
        for account, rights in self.rights.items():
            if not rights.grants:
                if account in self.accounts.running and routes.routes_in(rights.before):
                    yield (
                        f"{account} has no cluster-wide right to a namespaced kind, so it gets none in the members, "
                        "and works only where its own RoleBindings are. It does not call the proxy, so `nsgate status` "
                        "cannot tell when a closed route stops it"
                    )
                continue
            if account not in self.accounts.lasting:
                yield f"{account} is not deployed, or is only a hook's, so it is granted nothing in the members"
            elif account not in self.accounts.running:
                yield (
                    f"No workload in the input keeps running as {account}, so nothing was pointed at the proxy for it. "
                    "It has its grants, and can no longer list across namespaces"
                )
            if not self._keeps_own_namespace(account):
                yield (
                    f"In {namespace_of(account)}, {account} keeps only its Roles, Leases, Events and the objects that "
                    "a rule names (--own-namespace)"
                )
            for role in rights.temporary:
                yield f"{account} has ClusterRole {role} only while a hook runs, so that is not granted in the members"
            for role in sorted(rights.aggregated & rights.grants.keys()):
                yield (
                    f"ClusterRole {role} also aggregates roles that are not in the input. {account} has their rules "
                    "in the members, and `nsgate status` says if those open a route"
                )
            for role in rights.foreign_roles:
                yield (
                    f"ClusterRole {role} is not in the input. {account} loses its cluster-scoped rules (--keep-role), "
                    "and has all the others in the members; `nsgate status` says if those open a route"
                )

    def _on_objects(self) -> Iterator[str]:
        for binding in self.manifests:
            if binding.kind == "ClusterRoleBinding":
                groups = [subject["name"] for subject in subjects_of(binding) if subject["kind"] == "Group"]
                if any(group.startswith(("system:serviceaccounts", "system:authenticated")) for group in groups):
                    yield f"ClusterRoleBinding {binding.name} binds a group that may hold the operator, and stays"
            elif binding.kind == "RoleBinding" and ADOPTION_LABEL not in binding.labels and binding.namespace:
                for account in sorted(self.rights.keys() & map(account_of, subjects_of(binding))):
                    if namespace_of(account) != binding.namespace:
                        role = binding.obj["roleRef"]
                        yield f"{account} keeps {role['kind']} {role['name']} in {binding.namespace}"
        for registration in webhooks.registrations_in(self.manifests):
            title = f"{registration.kind} {registration.name}"
            if self.adoption.choices.webhooks:
                yield f"{title} is now called in members only; what is written elsewhere goes unchecked"
            else:
                yield f"{title} is still called in every namespace; --webhooks narrows it to the members"
        if self.scope.tagged:
            yield f"The scope tags {', '.join(self.scope.tagged)}, so the operator sees only the tagged ones"

    def _on_shards(self) -> Iterator[str]:
        for viewer in self.scope.sharded.values():
            account = viewer.service_account
            if account not in self.rights:
                continue
            yield f"Each replica of {account} sees only its own namespaces; work that spans them must not be sharded"
            verbs = rules.verbs_on(self.rights[account].kept, self.kinds, namespaced=False)
            written = [name for name in verbs if verbs[name] - set(routes.READS) and "reviews." not in name]
            if written:
                yield f"{account} may write {', '.join(written[:4])}, and only one of its replicas will be allowed to"


def _routes_within_a_namespace(given: list[Json], closed: list[Route]) -> list[Route]:
    kept = [route for route in routes.routes_in(given) if route in routes.WITHIN_A_NAMESPACE and route not in closed]
    return kept + routes.unheld_within_a_namespace(given, closed)
