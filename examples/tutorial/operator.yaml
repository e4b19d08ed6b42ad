# The manifests of an imaginary database operator, for docs/tutorial.md. Like many real operators, it may read every
# Secret in the cluster and label any namespace. Its image does not exist.
apiVersion: v1
kind: Namespace
metadata: {name: db-system}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: databases.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {plural: databases, kind: Database}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: db-operator, namespace: db-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: db-operator}
rules:
  - {apiGroups: [example.com], resources: [databases, databases/status], verbs: [get, list, watch, update]}
  - {apiGroups: [""], resources: [secrets], verbs: [get, list, watch, create]}
  - {apiGroups: [""], resources: [namespaces], verbs: [get, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: db-operator}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: db-operator}
subjects: [{kind: ServiceAccount, name: db-operator, namespace: db-system}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: db-operator, namespace: db-system}
spec:
  selector: {matchLabels: {app: db-operator}}
  template:
    metadata: {labels: {app: db-operator}}
    spec:
      serviceAccountName: db-operator
      containers: [{name: operator, image: example.com/db-operator}]
