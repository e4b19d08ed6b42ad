# An operator written with kopf 1.45. Run it with --all-namespaces, and in a startup handler set, for each kind:
#   settings.watching.label_selectors["example.com", "widgets"] = "scope.nsgate.dev/widgets=true"
# Name the kinds one by one: a selector for everything also filters kopf's own watch on CRDs.
version: 1
scopes:
  - name: widgets
    namespaces:
      selector: example.com/widgets=true
    resources:
      - widgets.example.com  # every kind that has a handler
    drain:
      # A namespace that opts out stays served while it holds one of these.
      objects:
        - widgets.example.com
      finalizers: [kopf.zalando.org/KopfFinalizerMarker]  # or your settings.persistence.finalizer
