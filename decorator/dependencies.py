"""Remembers what the last reconcile (sync) of each selected object (parent) read, so that a change there repeats it."""

from collections.abc import Iterable

from nsgate.decorator.keys import ObjectKey


class Dependencies:
    """A two-way index between parents and the attachments and related objects that they depend on.

    A dependency whose name is "" stands for all objects of its resource in its namespace.
    """

    def __init__(self) -> None:
        self._by_parent: dict[ObjectKey, set[ObjectKey]] = {}
        self._parents_by_dependency: dict[ObjectKey, set[ObjectKey]] = {}

    def add(self, parent: ObjectKey, dependencies: Iterable[ObjectKey]) -> None:
        for dependency in dependencies:
            self._by_parent.setdefault(parent, set()).add(dependency)
            self._parents_by_dependency.setdefault(dependency, set()).add(parent)

    def clear(self, parent: ObjectKey) -> None:
        for dependency in self._by_parent.pop(parent, ()):
            parents = self._parents_by_dependency[dependency]
            parents.discard(parent)
            if not parents:
                del self._parents_by_dependency[dependency]

    def parents_of(self, changed: ObjectKey) -> set[ObjectKey]:
        """The parents that depend on an object."""
        by_name = self._parents_by_dependency.get(changed, ())
        by_namespace = self._parents_by_dependency.get(changed._replace(name=""), ())
        return {*by_name, *by_namespace}
