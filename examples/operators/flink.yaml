# Flink Kubernetes Operator. Leave watchNamespaces unset, add this to its configuration and restart it once:
#   kubernetes.operator.label.selector: scope.nsgate.dev/flink=true
# Each member namespace still needs the jobs' own "flink" ServiceAccount, Role and RoleBinding.
version: 1
scopes:
  - name: flink
    namespaces:
      selector: flink.apache.org/enabled=true
    resources:
      - flinkdeployments.flink.apache.org
      - flinksessionjobs.flink.apache.org
      - flinkstatesnapshots.flink.apache.org
      - flinkbluegreendeployments.flink.apache.org
    drain:
      # A namespace that opts out stays served while it holds one of these.
      objects:
        - flinkdeployments.flink.apache.org
        - flinksessionjobs.flink.apache.org
        - flinkstatesnapshots.flink.apache.org
        - flinkbluegreendeployments.flink.apache.org
      finalizers: ["*.flink.apache.org/finalizer"]
