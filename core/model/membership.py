"""Which namespaces a scope holds: one function, and the same rule compiled for the API server."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from nsgate.core.kube.selector import Labels, Term
from nsgate.core.model.names import Names
from nsgate.core.model.scope import Scope

NAME_LABEL = "kubernetes.io/metadata.name"
_SYSTEM = "kube-"


def is_member(scope: Scope, name: str, labels: Labels, system_ns: str, listed: Names | None = None) -> bool:
    return not any(reasons_not_member(scope, name, labels, system_ns, listed))


def reasons_not_member(
    scope: Scope, name: str, labels: Labels, system_ns: str, listed: Names | None = None
) -> Iterator[str]:
    """Each reason why a namespace is not a member. `listed` is the live list, or what replaces it."""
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
    # A tenant can put a namespace on the list of `holding`, so that list never counts as naming one.
    is_named = listed is not None and name in listed.exact and not rule.holding
    yield from _config_objections(scope, name, labels, system_ns, is_named)


def is_eligible(scope: Scope, name: str, labels: Labels, system_ns: str, *, named: bool = False) -> bool:
    """Membership as far as the config decides it, which is what `compile_rule` compiles.

    `named` says that a live list gives this exact name.
    """
    return not any(_config_objections(scope, name, labels, system_ns, named))


def _config_objections(scope: Scope, name: str, labels: Labels, system_ns: str, named: bool) -> Iterator[str]:
    patterns = scope.namespaces.patterns
    if name == system_ns:
        yield "it is nsgate's own namespace"
    if patterns and not patterns.matches(name):
        yield "namespaces.names does not match its name"
    if name.startswith(_SYSTEM) and not (named or (patterns and name in patterns.exact)):
        yield "a kube-* namespace must be listed by its exact name"
    for term in scope.namespaces.selector:
        if not term.matches({NAME_LABEL: name} if term.key == NAME_LABEL else labels):
            yield f"its labels do not match {term}"


@dataclass(frozen=True)
class CompiledRule:
    """Holds when all `terms` match a namespace's labels and the CEL `condition` holds for its name."""

    terms: tuple[Term, ...]
    condition: str


def compile_rule(scope: Scope, system_ns: str, name: str, *, named: bool = False) -> CompiledRule:
    """`is_eligible` for the API server. `name` is the CEL that gives the namespace's name."""
    patterns = scope.namespaces.patterns
    tests = [f"{name} != {cel(system_ns)}"]
    if not named:
        system = sorted(each for each in (patterns.exact if patterns else ()) if each.startswith(_SYSTEM))
        ordinary = f"!{name}.startsWith({cel(_SYSTEM)})"
        tests.append(f"({ordinary} || {name} in {cel(system)})" if system else ordinary)
    if patterns:
        tests.append(_any_glob(name, patterns.included))
        if patterns.excluded:
            tests.append("!" + _any_glob(name, patterns.excluded))
    return CompiledRule(scope.namespaces.selector, " && ".join(tests))


def compile_cel(scope: Scope, system_ns: str, namespace: str, *, named: bool = False) -> str:
    """`is_eligible` as one expression, on the Namespace object that the CEL `namespace` gives."""
    rule = compile_rule(scope, system_ns, f"{namespace}.metadata.name", named=named)
    tests = [rule.condition]
    for term in rule.terms:
        label = cel_label(namespace, term.key)
        # No label's value can be "?".
        found = f"({label}.orValue('?') in {cel(term.values)})" if term.values else f"{label}.hasValue()"
        tests.append(found if term.operator in ("In", "Exists") else f"!{found}")
    return " && ".join(tests)


def opt_in_guard(scope: Scope, system_ns: str) -> tuple[str, str]:
    """The name of a restricted scope's webhook entry, and its condition: a move by someone who may not join."""
    named = bool(scope.namespaces.from_config_map)
    new, old = (compile_cel(scope, system_ns, obj, named=named) for obj in ("object", "oldObject"))
    may_join = f"authorizer.group('nsgate.dev').resource('scopes').name({cel(scope.name)}).check('join')"
    return f"join.{scope.name}.nsgate.dev", f"({new}) != (oldObject != null && {old}) && !{may_join}.allowed()"


def cel(value: object) -> str:
    """A CEL literal. JSON's strings, lists and maps are CEL's too."""
    return json.dumps(value, ensure_ascii=False)


def cel_label(obj: str, key: str) -> str:
    """CEL for an optional that holds a label's value."""
    return f"{obj}.metadata.?labels[?{cel(key)}]"


def _any_glob(name: str, globs: Iterable[str]) -> str:
    exact: list[str] = []
    patterns: list[str] = []
    for glob in globs:
        # Besides * and ?, a glob holds nothing that is special in a regular expression.
        pattern = glob.replace("?", ".").replace("*", ".*")
        (exact if pattern == glob else patterns).append(pattern)
    tests = [f"{name} in {cel(exact)}"] if exact else []
    if patterns:
        tests.append(f"{name}.matches({cel('^(' + '|'.join(patterns) + ')$')})")
    return f"({' || '.join(tests) or 'false'})"
