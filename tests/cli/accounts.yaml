# Each way in which RBAC gives an account a right, and some that only seem to. tests/auditing.py adds the workloads.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: boxen.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {plural: boxen, kind: Box}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleList
items:
  - metadata: {name: boxes}
    rules:
      - {apiGroups: [example.com], resources: [boxen, boxen/status], verbs: [get, list, watch, update]}
      - {apiGroups: [""], resources: [secrets, services], verbs: [get, list, watch]}
      - {apiGroups: [""], resources: [services], verbs: [create]}
      - {apiGroups: [""], resources: [namespaces], verbs: [patch]}
  - metadata: {name: outer}
    aggregationRule: {clusterRoleSelectors: [{matchLabels: {into: outer}}]}
  - metadata: {name: inner, labels: {into: outer}}
    aggregationRule: {clusterRoleSelectors: [{matchExpressions: [{key: into, operator: In, values: [inner]}]}]}
  - metadata: {name: part, labels: {into: inner}}
    rules: [{apiGroups: [""], resources: [secrets, nodes/proxy], verbs: [get]}]
  - metadata: {name: read-anything}
    rules: [{apiGroups: ["*"], resources: ["*"], verbs: [list]}]
  - metadata: {name: any-status}
    rules: [{apiGroups: ["*"], resources: ["*/status"], verbs: [update]}]
  - metadata: {name: one-secret}
    rules: [{apiGroups: [""], resources: [secrets], resourceNames: [licence], verbs: [get]}]
  - metadata: {name: other-secrets}
    rules: [{apiGroups: [vault.example.org], resources: [secrets], verbs: ["*"]}]
  - metadata: {name: volumes}
    rules: [{apiGroups: [""], resources: [persistentvolumes], verbs: ["*"]}]
  - metadata: {name: secrets}
    rules: [{apiGroups: [""], resources: [secrets], verbs: [list, watch]}]
  - metadata: {name: ingresses}
    rules:
      - {apiGroups: [networking.k8s.io], resources: [ingresses], verbs: [list, watch]}
      - {apiGroups: [networking.k8s.io], resources: [ingresses/status], verbs: [update]}
      - {apiGroups: [""], resources: [secrets], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBindingList
items:
  - metadata: {name: boxes}
    roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: boxes}
    subjects: [{kind: ServiceAccount, namespace: boxes, name: box-operator}]
  - metadata: {name: aggregated}
    roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: outer}
    subjects: [{kind: ServiceAccount, namespace: ops, name: aggregated}]
  - metadata: {name: wildcard}
    roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: read-anything}
    subjects: [{kind: User, name: "system:serviceaccount:ops:wildcard"}]
  - metadata: {name: status}
    roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: any-status}
    subjects: [{kind: ServiceAccount, namespace: ops, name: status}]
  - metadata: {name: named}
    roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: one-secret}
    subjects: [{kind: ServiceAccount, namespace: ops, name: named}]
  - metadata: {name: lookalike}
    roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: other-secrets}
    subjects: [{kind: ServiceAccount, namespace: ops, name: lookalike}]
  - metadata: {name: provisioner}
    roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: volumes}
    subjects: [{kind: ServiceAccount, namespace: ops, name: provisioner}]
  - metadata: {name: "<img src=x> '; touch $(echo owned) #"}
    roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: secrets}
    subjects: [{kind: Group, name: "system:serviceaccounts:grouped"}]
  - metadata: {name: mirror}
    roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: secrets}
    subjects:
      - {kind: ServiceAccount, namespace: kube-system, name: mirror}
      - {kind: ServiceAccount, namespace: ops, name: idle}
  - metadata: {name: ingress}
    roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: ingresses}
    subjects: [{kind: ServiceAccount, namespace: ops, name: ingress}]
  - metadata: {name: root}
    roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cluster-admin}
    subjects: [{kind: ServiceAccount, namespace: ops, name: root}]
  - metadata: {name: editor}
    roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: admin}
    subjects: [{kind: ServiceAccount, namespace: ops, name: editor}]
  - metadata: {name: viewer}
    roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: view}
    subjects: [{kind: ServiceAccount, namespace: ops, name: viewer}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: local, namespace: ops}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cluster-admin}
subjects: [{kind: ServiceAccount, name: local}]
