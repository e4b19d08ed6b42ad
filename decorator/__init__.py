"""The decorator process, which gives objects in member namespaces the resources that a user's hook asks for.

It speaks Metacontroller's protocol, and uses Metacontroller's words:

- A **parent** is an object that a decorator selects. Often it is a member Namespace.
- An **attachment** is an object that the decorator creates for a parent, and that the parent owns. A
  CompositeController's manifest calls it a child.
- A **hook** is the user's webhook or Python function. `sync` gets a parent with its attachments, and answers with the
  attachments that should exist. `finalize` is called in its place when the parent is deleted or no longer selected.
  `customize` names **related** objects, which the other two are shown as well.

`main.py` runs one `ParentReconciler` for each entry under the config's `decorators`. A watch event reaches its
`ObjectCache`, and queues each parent that depends on the changed object. `selection.py` decides whether the parent is
to be synced, finalized or left alone. `sync.py` then collects the attachments and calls the hook, `attaching.py` brings
the attachments in line with the reply, and `parent_updates.py` writes the parent. `dry_run.py` takes the same steps and
prints the writes instead. See docs/reference/decorators.md.
"""
