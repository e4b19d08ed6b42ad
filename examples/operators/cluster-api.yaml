# Cluster API. Start the core manager and every provider with:
#   --watch-filter=nsgate
# The flag takes only the value: the label's key is fixed.
version: 1
scopes:
  - name: cluster-api
    namespaces:
      selector: cluster.x-k8s.io/enabled=true
    tag: cluster.x-k8s.io/watch-filter=nsgate
    resources:
      - clusters.cluster.x-k8s.io
      - clusterclasses.cluster.x-k8s.io
      - machines.cluster.x-k8s.io
      - machinedeployments.cluster.x-k8s.io
      - machinehealthchecks.cluster.x-k8s.io
      - machinepools.cluster.x-k8s.io
      - machinesets.cluster.x-k8s.io
      - clusterresourcesets.addons.cluster.x-k8s.io
      - clusterresourcesetbindings.addons.cluster.x-k8s.io
      # The kubeadm providers. Add your infrastructure provider's kinds beside them.
      - kubeadmconfigs.bootstrap.cluster.x-k8s.io
      - kubeadmcontrolplanes.controlplane.cluster.x-k8s.io
    drain:
      # A namespace that opts out stays served while it holds one of these.
      objects:
        - clusters.cluster.x-k8s.io
        - clusterclasses.cluster.x-k8s.io
        - machines.cluster.x-k8s.io
        - machinedeployments.cluster.x-k8s.io
        - machinehealthchecks.cluster.x-k8s.io
        - machinepools.cluster.x-k8s.io
        - machinesets.cluster.x-k8s.io
        - clusterresourcesets.addons.cluster.x-k8s.io
        - clusterresourcesetbindings.addons.cluster.x-k8s.io
        - kubeadmconfigs.bootstrap.cluster.x-k8s.io
        - kubeadmcontrolplanes.controlplane.cluster.x-k8s.io
      finalizers: ["*.cluster.x-k8s.io", "cluster.x-k8s.io/*"]
