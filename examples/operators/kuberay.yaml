# KubeRay 1.7 through the proxy (docs/guides/connect-an-operator-by-hand.md).
# Nothing is tagged, and nobody reads outside the members.
# Leave --watch-namespace empty, and delete its ClusterRoleBinding: the grant takes its place.
# What it reads only for some features (Roles, Ingresses, Gateways, Certificates, PodGroups) needs no entry:
# the proxy merges every kind that the grant covers.
version: 1
scopes:
  - name: ray
    namespaces:
      selector: ray.io/enabled=true
    resources:
      - {name: rayclusters.ray.io, watch: namespaced}
      - {name: rayjobs.ray.io, watch: namespaced}
      - {name: rayservices.ray.io, watch: namespaced}
      - {name: pods, watch: namespaced}
      - {name: services, watch: namespaced}
      - {name: secrets, watch: namespaced, finalizers: false}
      - {name: persistentvolumeclaims, watch: namespaced}
      - {name: jobs.batch, watch: namespaced}
    grants:
      - {clusterRole: kuberay-operator, serviceAccount: ray-system/kuberay-operator}
    viewers: [ray-system/kuberay-operator]
    # A namespace that opts out also stays served while it holds a RayCluster, a RayJob or a RayService.
    drain: {finalizers: ["ray.io/*"]}
