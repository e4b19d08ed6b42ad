# Flux. Start source-controller, kustomize-controller and helm-controller with:
#   --watch-label-selector=scope.nsgate.dev/flux=true
# Label flux-system first, or Flux stops syncing itself. Label every namespace that holds a source, too.
version: 1
scopes:
  - name: flux
    namespaces:
      selector: fluxcd.io/enabled=true
    resources:
      - kustomizations.kustomize.toolkit.fluxcd.io
      - helmreleases.helm.toolkit.fluxcd.io
      - buckets.source.toolkit.fluxcd.io
      - gitrepositories.source.toolkit.fluxcd.io
      - helmcharts.source.toolkit.fluxcd.io
      - helmrepositories.source.toolkit.fluxcd.io
      - ocirepositories.source.toolkit.fluxcd.io
    drain:
      # A namespace that opts out stays served while it holds one of these.
      objects:
        - kustomizations.kustomize.toolkit.fluxcd.io
        - helmreleases.helm.toolkit.fluxcd.io
        - buckets.source.toolkit.fluxcd.io
        - gitrepositories.source.toolkit.fluxcd.io
        - helmcharts.source.toolkit.fluxcd.io
        - helmrepositories.source.toolkit.fluxcd.io
        - ocirepositories.source.toolkit.fluxcd.io
      finalizers: [finalizers.fluxcd.io]
