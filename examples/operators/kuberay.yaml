# KubeRay takes no label selector, so it reads through the proxy (docs/proxy.md).
# Leave --watch-namespace empty, and set KUBECONFIG to a file whose server is the proxy's /scopes/ray.
# Remove the chart's ClusterRoleBinding: the grant below takes its place. RBAC kinds cannot be tagged,
# so for autoscaling give the operator its own cluster-wide list and watch on roles and rolebindings.
version: 1
scopes:
  - name: ray
    namespaces:
      selector: ray.io/enabled=true
    resources:
      - rayclusters.ray.io
      - rayjobs.ray.io
      - rayservices.ray.io
      - raycronjobs.ray.io
      - pods
      - services
      - serviceaccounts
      - {name: secrets, allowReadingAll: true}
      - jobs.batch
      - endpointslices.discovery.k8s.io
      - ingresses.networking.k8s.io
      - networkpolicies.networking.k8s.io
      - gateways.gateway.networking.k8s.io  # incremental RayService upgrades
      - httproutes.gateway.networking.k8s.io
      - routes.route.openshift.io  # OpenShift
      # With a batch scheduler, add podgroups.scheduling.volcano.sh or podgroups.scheduling.x-k8s.io.
    grants:
      - {clusterRole: kuberay-operator, serviceAccount: ray-system/kuberay-operator}
    viewers: [ray-system/kuberay-operator]
    drain: {finalizers: ["ray.io/*"]}
