# What real manifests hold.
---
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.example.com}
spec: {group: example.com, scope: Namespaced, names: {plural: widgets, kind: Widget}}  # kept as it is
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: fleets.example.com}
spec: {group: example.com, scope: Cluster, names: {plural: fleets, kind: Fleet}}
---
apiVersion: v1
kind: List
items:
  - apiVersion: v1
    kind: ServiceAccount
    metadata: {name: manager}
  - apiVersion: rbac.authorization.k8s.io/v1
    kind: ClusterRole
    metadata: {name: manager}
    rules:
      - {apiGroups: [""], resources: [secrets, nodes, nodes/status, events], verbs: [get, list, watch, create]}
      - {apiGroups: [example.com], resources: ["*"], verbs: ["*"]}
      - {apiGroups: [""], resources: [configmaps], resourceNames: [settings], verbs: [get]}
      - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, update]}
      - {apiGroups: [other.example.org], resources: [gadgets], verbs: [list, watch, patch]}
      - {nonResourceURLs: [/metrics], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: helper}
aggregationRule: {clusterRoleSelectors: [{matchLabels: {part-of: helper}}]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: helper-part, labels: {part-of: helper}}
rules: [{apiGroups: [""], resources: [pods, namespaces], verbs: [list, watch, update]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: manager}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: manager}
subjects: [{kind: ServiceAccount, name: manager, namespace: ops}, {kind: User, name: auditor}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: helper}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: helper}
subjects: [{kind: ServiceAccount, name: helper, namespace: ops}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: helper-admin}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: platform-admin}
subjects: [{kind: ServiceAccount, name: helper, namespace: ops}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: manager}
spec:
  selector: {matchLabels: {app: manager}}
  template:
    metadata: {labels: {app: manager, app: manager}}
    spec:
      serviceAccountName: manager
      initContainers: [{name: init, image: none}]
      containers:
        - {name: main, image: none, env: [{name: WATCH_NAMESPACE, value: one}, {name: FLAG, value: "yes"}]}
        - {name: sidecar, image: none, env: null}
      volumes: [{name: key, secret: {secretName: key, defaultMode: 0400}}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: helper, namespace: ops}
spec:
  selector: {matchLabels: {app: helper}}
  template:
    metadata: {labels: {app: helper}}
    spec:
      serviceAccountName: helper
      automountServiceAccountToken: False
      containers:
        - {name: main, image: none, volumeMounts: [{name: own, mountPath: /var/run/secrets/kubernetes.io/serviceaccount/}]}
        - {name: tokenless, image: none}
      volumes: [{name: own, projected: {sources: [{serviceAccountToken: {path: token}}]}}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: widgets}
webhooks: [{name: widgets.example.com, namespaceSelector: {matchLabels: {own: term}}}]
