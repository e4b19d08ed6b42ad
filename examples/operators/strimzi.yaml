# Strimzi. Set these on the Cluster Operator:
#   STRIMZI_NAMESPACE: "*"
#   STRIMZI_CUSTOM_RESOURCE_SELECTOR: scope.nsgate.dev/strimzi=true
#   STRIMZI_LABELS_EXCLUSION_PATTERN: '^(scope\.nsgate\.dev/|app\.kubernetes\.io/(?!part-of)|kustomize\.toolkit\.fluxcd\.io).*'
# The pattern keeps the tag off Pods and other children. It replaces the default, so it covers those labels too.
# The drain lists no finalizer, as none is known on these kinds.
version: 1
scopes:
  - name: strimzi
    namespaces:
      selector: strimzi.io/enabled=true
    resources:
      - kafkas.kafka.strimzi.io
      - kafkabridges.kafka.strimzi.io
      - kafkaconnects.kafka.strimzi.io
      - kafkamirrormaker2s.kafka.strimzi.io
    drain:
      # A namespace that opts out stays served while it holds one of these.
      objects:
        - kafkas.kafka.strimzi.io
        - kafkabridges.kafka.strimzi.io
        - kafkaconnects.kafka.strimzi.io
        - kafkamirrormaker2s.kafka.strimzi.io
