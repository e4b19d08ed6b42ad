# Stand-ins for the roles that every cluster has and that manifests bind without defining them. They hold only the
# rules that decide an audit: those on Secrets, on Pods, and on a route.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleList
items:
  - metadata: {name: cluster-admin}
    rules: [{apiGroups: ["*"], resources: ["*"], verbs: ["*"]}]
  - metadata: {name: admin}
    aggregationRule: {clusterRoleSelectors: [{matchLabels: {rbac.authorization.k8s.io/aggregate-to-admin: "true"}}]}
  - metadata: {name: edit, labels: {rbac.authorization.k8s.io/aggregate-to-admin: "true"}}
    aggregationRule: {clusterRoleSelectors: [{matchLabels: {rbac.authorization.k8s.io/aggregate-to-edit: "true"}}]}
  - metadata: {name: view, labels: {rbac.authorization.k8s.io/aggregate-to-edit: "true"}}
    aggregationRule: {clusterRoleSelectors: [{matchLabels: {rbac.authorization.k8s.io/aggregate-to-view: "true"}}]}
  - metadata: {name: "system:aggregate-to-edit", labels: {rbac.authorization.k8s.io/aggregate-to-edit: "true"}}
    rules:
      - {apiGroups: [""], resources: [pods, secrets], verbs: [get, list, watch, create, update, patch, delete]}
      - {apiGroups: [""], resources: [serviceaccounts], verbs: [impersonate]}
  - metadata: {name: "system:aggregate-to-view", labels: {rbac.authorization.k8s.io/aggregate-to-view: "true"}}
    rules: [{apiGroups: [""], resources: [pods], verbs: [get, list, watch]}]
