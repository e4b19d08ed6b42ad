"""Decides which namespaces a scope selects (its members), and compiles the same rule into CEL for the API server.

Every process and command asks `is_member`, so they cannot disagree. The webhook's registrations and the admission
policies hold the compiled form, and tests/integration/test_agreement.py checks that the two forms agree.
"""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from nsgate.core.kube.selector import Labels, Term
from nsgate.core.model.names import Names, is_glob
from nsgate.core.model.scope import Scope

NAME_LABEL = "kubernetes.io/metadata.name"  # Kubernetes sets it on every namespace, to the namespace's name
_SYSTEM_PREFIX = "kube-"


def is_member(scope: Scope, name: str, labels: Labels, system_ns: str, listed: Names | None = None) -> bool:
    """Whether the namespace with this name and these labels is a member. `listed` is the scope's live list."""
    return not any(reasons_not_member(scope, name, labels, system_ns, listed))


def reasons_not_member(
    scope: Scope, name: str, labels: Labels, system_ns: str, listed: Names | None = None
) -> Iterator[str]:
    """Yields each reason why a namespace is not a member. `listed` is the live list, or None if it is unknown."""
    rule = scope.namespaces
    if rule.holding:
        if listed is None:
            yield f"the keeper has not yet looked for {rule.held_kinds}"
        elif not listed.matches(name):
            yield f"it holds no {rule.held_kinds}"
    elif listed is None and rule.from_config_map:
        yield f"the live list {rule.from_config_map} cannot be read"
    elif listed and not listed.matches(name):
        yield f"it is not on the live list {rule.from_config_map}"
    # A tenant can put a namespace on the list of `holding`, so that list never counts as naming a namespace.
    is_named = listed is not None and name in listed.exact and not rule.holding
    yield from _reasons_not_eligible(scope, name, labels, system_ns, is_named)


def is_eligible(scope: Scope, name: str, labels: Labels, system_ns: str, *, named: bool = False) -> bool:
    """Whether a namespace is a member as far as the config decides that, without the live list.

    `named` says that a live list gives this exact name, which a kube-* namespace needs.
    """
    return not any(_reasons_not_eligible(scope, name, labels, system_ns, named))


def _reasons_not_eligible(scope: Scope, name: str, labels: Labels, system_ns: str, named: bool) -> Iterator[str]:
    patterns = scope.namespaces.patterns
    if name == system_ns:
        yield "it is nsgate's own namespace"
    if patterns and not patterns.matches(name):
        yield "namespaces.names does not match its name"
    if name.startswith(_SYSTEM_PREFIX):
        is_in_config = patterns is not None and name in patterns.exact
        if not named and not is_in_config:
            yield "a kube-* namespace must be listed by its exact name"
    for term in scope.namespaces.selector:
        # The label with the name is taken from `name`, as a caller that knows only the name passes no labels.
        tested = {NAME_LABEL: name} if term.key == NAME_LABEL else labels
        if not term.matches(tested):
            yield f"its labels do not match {term}"


@dataclass(frozen=True)
class CompiledRule:
    """A rule that holds when all `terms` match a namespace's labels, and the CEL `condition` holds for its name."""

    terms: tuple[Term, ...]
    condition: str


def compile_rule(scope: Scope, system_ns: str, name: str, *, named: bool = False) -> CompiledRule:
    """Compiles `is_eligible` for a webhook registration. `name` is the CEL that gives the namespace's name."""
    patterns = scope.namespaces.patterns
    tests = [f"{name} != {cel(system_ns)}"]
    if not named:
        exact_names = patterns.exact if patterns else ()
        listed_system_names = sorted(exact for exact in exact_names if exact.startswith(_SYSTEM_PREFIX))
        is_ordinary = f"!{name}.startsWith({cel(_SYSTEM_PREFIX)})"
        if listed_system_names:
            tests.append(f"({is_ordinary} || {name} in {cel(listed_system_names)})")
        else:
            tests.append(is_ordinary)
    if patterns:
        tests.append(_cel_matches_any(name, patterns.included))
        if patterns.excluded:
            tests.append("!" + _cel_matches_any(name, patterns.excluded))
    return CompiledRule(scope.namespaces.selector, " && ".join(tests))


def compile_cel(scope: Scope, system_ns: str, namespace: str, *, named: bool = False) -> str:
    """Compiles `is_eligible` into one expression. `namespace` is the CEL that gives the Namespace object."""
    rule = compile_rule(scope, system_ns, f"{namespace}.metadata.name", named=named)
    tests = [rule.condition]
    for term in rule.terms:
        label = cel_label(namespace, term.key)
        # "?" is not a valid label value, so it can represent a missing label.
        found = f"({label}.orValue('?') in {cel(term.values)})" if term.values else f"{label}.hasValue()"
        tests.append(found if term.operator in ("In", "Exists") else f"!{found}")
    return " && ".join(tests)


def opt_in_guard(scope: Scope, system_ns: str) -> tuple[str, str]:
    """The name and the condition of the webhook entry that guards a scope with `optIn: restricted`.

    The condition holds when a write moves a namespace into or out of the scope, and the writer lacks the verb `join`.
    """
    named = bool(scope.namespaces.from_config_map)
    is_eligible_now = compile_cel(scope, system_ns, "object", named=named)
    was_eligible = compile_cel(scope, system_ns, "oldObject", named=named)
    moves = f"({is_eligible_now}) != (oldObject != null && {was_eligible})"
    may_join = f"authorizer.group('nsgate.dev').resource('scopes').name({cel(scope.name)}).check('join').allowed()"
    return f"join.{scope.name}.nsgate.dev", f"{moves} && !{may_join}"


def cel(value: object) -> str:
    """Writes a value as a CEL literal. JSON's strings, lists and maps are valid CEL."""
    return json.dumps(value, ensure_ascii=False)


def cel_label(obj: str, key: str) -> str:
    """CEL for an optional that holds the value of one of an object's labels."""
    return f"{obj}.metadata.?labels[?{cel(key)}]"


def _cel_matches_any(name: str, patterns: Iterable[str]) -> str:
    """CEL that tests whether the CEL `name` matches any of some names and globs."""
    exact_names = []
    expressions = []
    for pattern in patterns:
        if is_glob(pattern):
            # Besides * and ?, a glob holds nothing that is special in a regular expression.
            expressions.append(pattern.replace("?", ".").replace("*", ".*"))
        else:
            exact_names.append(pattern)
    tests = []
    if exact_names:
        tests.append(f"{name} in {cel(exact_names)}")
    if expressions:
        any_glob = f"^({'|'.join(expressions)})$"
        tests.append(f"{name}.matches({cel(any_glob)})")
    return f"({' || '.join(tests) or 'false'})"
