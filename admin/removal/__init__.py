"""The steps that `nsgate prune` and `nsgate uninstall` are made of.

A command first plans a list of Steps, shows their titles, and runs them once the user agrees. `steps` defines a Step.
`tags` (labels on objects), `finalizers`, `grants` (RoleBindings) and `objects` each plan the removal of one sort of
thing.

Every step is planned from what the cluster holds, and the record of a tag or a finalizer is removed only after the
tag or the finalizer itself. So a run that was interrupted can simply be repeated.
"""
