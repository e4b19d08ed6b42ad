apiVersion: v1
kind: Namespace
metadata:
  name: nsgate-system
  labels:
    app.kubernetes.io/name: nsgate
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: nsgate-keeper-tags
  labels:
    app.kubernetes.io/name: nsgate
spec:
  failurePolicy: Fail
  matchConstraints:
    matchPolicy: Exact
    resourceRules:
    - apiGroups:
      - ''
      apiVersions:
      - '*'
      resources:
      - configmaps
      operations:
      - UPDATE
      scope: Namespaced
    - apiGroups:
      - apps
      apiVersions:
      - '*'
      resources:
      - deployments
      operations:
      - UPDATE
      scope: Namespaced
  matchConditions:
  - name: keeper
    expression: 'request.userInfo.username == "system:serviceaccount:nsgate-system:nsgate-keeper" && !(request.namespace == "nsgate-system" && request.resource.resource + (request.resource.group == '''' ? '''' : ''.'' + request.resource.group) + ''/'' + request.name in ["configmaps/nsgate-status", "secrets/nsgate-ca-key", "secrets/nsgate-tls", "leases.coordination.k8s.io/nsgate-keeper"])'
  validations:
  - expression: dyn(object).all(k, k in ["metadata"] || (k in dyn(oldObject) && dyn(object)[k] == dyn(oldObject)[k])) && dyn(oldObject).all(k, k in ["metadata"] || k in dyn(object)) && dyn(object).metadata.all(k, k in ["labels", "managedFields"] || (k in dyn(oldObject).metadata && dyn(object).metadata[k] == dyn(oldObject).metadata[k])) && dyn(oldObject).metadata.all(k, k in ["labels", "managedFields"] || k in dyn(object).metadata)
    message: nsgate's keeper may change only a tag, and this write, as mutated, changes more
    reason: Forbidden
  - expression: variables.was.all(k, k in variables.now || k in variables.tags) && variables.now.all(k, (k in variables.was && variables.was[k] == variables.now[k]) || (k in variables.tags && variables.tags[k] == variables.now[k]))
    message: nsgate's keeper may change no label but a tag, and this write, as mutated, changes another
    reason: Forbidden
  variables:
  - name: tags
    expression: '{"configmaps": {"scope.nsgate.dev/demo": "true"}, "deployments.apps": {"scope.nsgate.dev/demo": "true"}}[request.resource.resource + (request.resource.group == '''' ? '''' : ''.'' + request.resource.group)]'
  - name: now
    expression: dyn(object).metadata.?labels.orValue({})
  - name: was
    expression: dyn(oldObject).metadata.?labels.orValue({})
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: nsgate-keeper-tags
  labels:
    app.kubernetes.io/name: nsgate
spec:
  policyName: nsgate-keeper-tags
  validationActions:
  - Deny
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: nsgate-keeper-grants
  labels:
    app.kubernetes.io/name: nsgate
spec:
  failurePolicy: Fail
  matchConstraints:
    matchPolicy: Exact
    resourceRules:
    - apiGroups:
      - rbac.authorization.k8s.io
      apiVersions:
      - '*'
      resources:
      - rolebindings
      operations:
      - CREATE
      - UPDATE
      - DELETE
      scope: Namespaced
  matchConditions:
  - name: keeper
    expression: request.userInfo.username == "system:serviceaccount:nsgate-system:nsgate-keeper"
  validations:
  - expression: variables.name.startsWith("nsgate:")
    message: nsgate's keeper may touch only its own RoleBindings
    reason: Forbidden
  - expression: object == null || (oldObject != null && object.?subjects.orValue([]) == oldObject.?subjects.orValue([]))
    message: nsgate's keeper may bind only the roles and subjects in its rendered config
    reason: Forbidden
  - expression: request.operation != 'CREATE'
    message: nsgate's keeper may grant only in a namespace that the scope's selector and names admit
    reason: Forbidden
  variables:
  - name: name
    expression: '(object == null ? oldObject : object).metadata.name'
  - name: bound
    expression: '[object.roleRef.kind + ''/'' + object.roleRef.name] + object.?subjects.orValue([]).map(s, s.kind + ''/'' + s.?namespace.orValue('''') + ''/'' + s.name)'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: nsgate-keeper-grants
  labels:
    app.kubernetes.io/name: nsgate
spec:
  policyName: nsgate-keeper-grants
  validationActions:
  - Deny
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: nsgate-keeper-secret
  labels:
    app.kubernetes.io/name: nsgate
spec:
  failurePolicy: Fail
  matchConstraints:
    matchPolicy: Exact
    resourceRules:
    - apiGroups:
      - ''
      apiVersions:
      - '*'
      resources:
      - secrets
      operations:
      - CREATE
      scope: Namespaced
  matchConditions:
  - name: keeper
    expression: request.userInfo.username == "system:serviceaccount:nsgate-system:nsgate-keeper"
  validations:
  - expression: object.type == 'Opaque'
    message: nsgate's keeper makes Opaque Secrets
    reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: nsgate-keeper-secret
  labels:
    app.kubernetes.io/name: nsgate
spec:
  policyName: nsgate-keeper-secret
  validationActions:
  - Deny
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: nsgate-keeper
  namespace: nsgate-system
  labels:
    app.kubernetes.io/name: nsgate
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nsgate-keeper
  labels:
    app.kubernetes.io/name: nsgate
rules:
- apiGroups:
  - ''
  resources:
  - namespaces
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - ''
  resources:
  - configmaps
  verbs:
  - get
  - list
  - watch
  - patch
- apiGroups:
  - apps
  resources:
  - deployments
  verbs:
  - get
  - list
  - watch
  - patch
- apiGroups:
  - ''
  resources:
  - events
  verbs:
  - create
- apiGroups:
  - admissionregistration.k8s.io
  resources:
  - mutatingwebhookconfigurations
  - validatingwebhookconfigurations
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - admissionregistration.k8s.io
  resources:
  - mutatingwebhookconfigurations
  - validatingwebhookconfigurations
  resourceNames:
  - nsgate
  - nsgate-02
  - nsgate-03
  - nsgate-04
  - nsgate-05
  - nsgate-06
  - nsgate-07
  - nsgate-08
  - nsgate-09
  - nsgate-10
  - nsgate-11
  - nsgate-12
  - nsgate-13
  - nsgate-14
  - nsgate-15
  - nsgate-16
  - nsgate-17
  - nsgate-18
  - nsgate-19
  - nsgate-20
  - nsgate-21
  - nsgate-22
  - nsgate-23
  - nsgate-24
  - nsgate-25
  - nsgate-26
  - nsgate-27
  - nsgate-28
  - nsgate-29
  - nsgate-30
  verbs:
  - patch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: nsgate-keeper
  labels:
    app.kubernetes.io/name: nsgate
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: nsgate-keeper
subjects:
- kind: ServiceAccount
  name: nsgate-keeper
  namespace: nsgate-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: nsgate-keeper
  namespace: nsgate-system
  labels:
    app.kubernetes.io/name: nsgate
rules:
- apiGroups:
  - ''
  resources:
  - configmaps
  resourceNames:
  - nsgate
  - nsgate-status
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - coordination.k8s.io
  resources:
  - leases
  resourceNames:
  - nsgate-keeper
  verbs:
  - get
  - create
  - update
- apiGroups:
  - ''
  resources:
  - configmaps
  resourceNames:
  - nsgate-status
  verbs:
  - create
  - patch
- apiGroups:
  - ''
  resources:
  - secrets
  resourceNames:
  - nsgate-ca-key
  - nsgate-tls
  verbs:
  - get
  - list
  - watch
  - create
  - patch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: nsgate-keeper
  namespace: nsgate-system
  labels:
    app.kubernetes.io/name: nsgate
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: nsgate-keeper
subjects:
- kind: ServiceAccount
  name: nsgate-keeper
  namespace: nsgate-system
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: nsgate-webhook
  namespace: nsgate-system
  labels:
    app.kubernetes.io/name: nsgate
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nsgate-webhook
  labels:
    app.kubernetes.io/name: nsgate
rules:
- apiGroups:
  - ''
  resources:
  - namespaces
  verbs:
  - get
  - list
  - watch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: nsgate-webhook
  labels:
    app.kubernetes.io/name: nsgate
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: nsgate-webhook
subjects:
- kind: ServiceAccount
  name: nsgate-webhook
  namespace: nsgate-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: nsgate-webhook
  namespace: nsgate-system
  labels:
    app.kubernetes.io/name: nsgate
rules:
- apiGroups:
  - ''
  resources:
  - configmaps
  resourceNames:
  - nsgate
  - nsgate-status
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - ''
  resources:
  - secrets
  resourceNames:
  - nsgate-tls
  verbs:
  - get
  - list
  - watch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: nsgate-webhook
  namespace: nsgate-system
  labels:
    app.kubernetes.io/name: nsgate
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: nsgate-webhook
subjects:
- kind: ServiceAccount
  name: nsgate-webhook
  namespace: nsgate-system
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: nsgate-controller
  namespace: nsgate-system
  labels:
    app.kubernetes.io/name: nsgate
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nsgate-controller
  labels:
    app.kubernetes.io/name: nsgate
rules:
- apiGroups:
  - ''
  resources:
  - namespaces
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - ''
  resources:
  - configmaps
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - apps
  resources:
  - deployments
  verbs:
  - get
  - list
  - watch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: nsgate-controller
  labels:
    app.kubernetes.io/name: nsgate
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: nsgate-controller
subjects:
- kind: ServiceAccount
  name: nsgate-controller
  namespace: nsgate-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: nsgate-controller
  namespace: nsgate-system
  labels:
    app.kubernetes.io/name: nsgate
rules:
- apiGroups:
  - ''
  resources:
  - configmaps
  resourceNames:
  - nsgate
  - nsgate-status
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - coordination.k8s.io
  resources:
  - leases
  resourceNames:
  - nsgate-controller
  - nsgate-controller-demo
  verbs:
  - get
  - create
  - update
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: nsgate-controller
  namespace: nsgate-system
  labels:
    app.kubernetes.io/name: nsgate
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: nsgate-controller
subjects:
- kind: ServiceAccount
  name: nsgate-controller
  namespace: nsgate-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nsgate-keeper-grants
  labels:
    app.kubernetes.io/name: nsgate
rules:
- apiGroups:
  - rbac.authorization.k8s.io
  resources:
  - rolebindings
  verbs:
  - get
  - list
  - watch
  - patch
  - delete
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: nsgate-keeper-grants
  labels:
    app.kubernetes.io/name: nsgate
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: nsgate-keeper-grants
subjects:
- kind: ServiceAccount
  name: nsgate-keeper
  namespace: nsgate-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: nsgate-scopes
  namespace: nsgate-system
  labels:
    app.kubernetes.io/name: nsgate
rules:
- apiGroups:
  - ''
  resources:
  - configmaps
  resourceNames:
  - nsgate-scopes
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: nsgate-scopes
  namespace: nsgate-system
  labels:
    app.kubernetes.io/name: nsgate
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: nsgate-scopes
subjects:
- apiGroup: rbac.authorization.k8s.io
  kind: Group
  name: system:authenticated
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: nsgate-scopes
  namespace: nsgate-system
  labels:
    app.kubernetes.io/name: nsgate
data:
  scopes.json: '[{"name":"demo","resources":["configmaps","deployments.apps"],"selector":[{"key":"nsgate.dev/demo","operator":"In","values":["true"]}],"tag":"scope.nsgate.dev/demo=true","tagged":["configmaps","deployments.apps"]}]'
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: nsgate
  namespace: nsgate-system
  labels:
    app.kubernetes.io/name: nsgate
data:
  config.yaml: |
    version: 1
    scopes:
    - name: demo
      namespaces:
        selector: nsgate.dev/demo=true
      resources:
      - configmaps
      - deployments.apps
---
apiVersion: v1
kind: Service
metadata:
  name: nsgate-keeper
  namespace: nsgate-system
  labels:
    app.kubernetes.io/name: nsgate
spec:
  selector:
    app.kubernetes.io/name: nsgate
    app.kubernetes.io/component: keeper
  ports:
  - name: health
    port: 8080
    targetPort: health
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: nsgate-keeper
  namespace: nsgate-system
  labels:
    app.kubernetes.io/name: nsgate
spec:
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: nsgate
      app.kubernetes.io/component: keeper
  template:
    metadata:
      labels:
        app.kubernetes.io/name: nsgate
        app.kubernetes.io/component: keeper
    spec:
      serviceAccountName: nsgate-keeper
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
      - name: keeper
        image: nsgate:0.1.0
        args:
        - keeper
        - --health-address=:8080
        ports:
        - name: health
          containerPort: 8080
        startupProbe:
          httpGet:
            path: /healthz
            port: health
          periodSeconds: 2
          timeoutSeconds: 3
          failureThreshold: 30
        livenessProbe:
          httpGet:
            path: /healthz
            port: health
          periodSeconds: 10
          timeoutSeconds: 3
          failureThreshold: 6
        readinessProbe:
          httpGet:
            path: /readyz
            port: health
          periodSeconds: 3
          timeoutSeconds: 3
        resources:
          requests:
            cpu: 50m
            memory: 192Mi
          limits:
            memory: 512Mi
        securityContext:
          allowPrivilegeEscalation: false
          capabilities:
            drop:
            - ALL
          readOnlyRootFilesystem: true
        volumeMounts:
        - name: tmp
          mountPath: /tmp
      volumes:
      - name: tmp
        emptyDir:
          medium: Memory
          sizeLimit: 16Mi
---
apiVersion: v1
kind: Service
metadata:
  name: nsgate-webhook
  namespace: nsgate-system
  labels:
    app.kubernetes.io/name: nsgate
spec:
  selector:
    app.kubernetes.io/name: nsgate
    app.kubernetes.io/component: webhook
  ports:
  - name: https
    port: 8443
    targetPort: https
  - name: health
    port: 8080
    targetPort: health
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: nsgate-webhook
  namespace: nsgate-system
  labels:
    app.kubernetes.io/name: nsgate
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: nsgate
      app.kubernetes.io/component: webhook
  template:
    metadata:
      labels:
        app.kubernetes.io/name: nsgate
        app.kubernetes.io/component: webhook
    spec:
      serviceAccountName: nsgate-webhook
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
      - name: webhook
        image: nsgate:0.1.0
        args:
        - webhook
        - --health-address=:8080
        - --address=:8443
        ports:
        - name: https
          containerPort: 8443
        - name: health
          containerPort: 8080
        startupProbe:
          httpGet:
            path: /healthz
            port: health
          periodSeconds: 2
          timeoutSeconds: 3
          failureThreshold: 30
        livenessProbe:
          httpGet:
            path: /healthz
            port: health
          periodSeconds: 10
          timeoutSeconds: 3
          failureThreshold: 6
        readinessProbe:
          httpGet:
            path: /readyz
            port: health
          periodSeconds: 3
          timeoutSeconds: 3
        resources:
          requests:
            cpu: 100m
            memory: 96Mi
          limits:
            memory: 512Mi
        lifecycle:
          preStop:
            sleep:
              seconds: 5
        securityContext:
          allowPrivilegeEscalation: false
          capabilities:
            drop:
            - ALL
          readOnlyRootFilesystem: true
        volumeMounts:
        - name: tmp
          mountPath: /tmp
      volumes:
      - name: tmp
        emptyDir:
          medium: Memory
          sizeLimit: 16Mi
      topologySpreadConstraints:
      - maxSkew: 1
        topologyKey: kubernetes.io/hostname
        whenUnsatisfiable: ScheduleAnyway
        labelSelector:
          matchLabels:
            app.kubernetes.io/name: nsgate
            app.kubernetes.io/component: webhook
      - maxSkew: 1
        topologyKey: topology.kubernetes.io/zone
        whenUnsatisfiable: ScheduleAnyway
        labelSelector:
          matchLabels:
            app.kubernetes.io/name: nsgate
            app.kubernetes.io/component: webhook
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: nsgate-webhook
  namespace: nsgate-system
  labels:
    app.kubernetes.io/name: nsgate
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: nsgate
      app.kubernetes.io/component: webhook
---
apiVersion: v1
kind: Service
metadata:
  name: nsgate-controller
  namespace: nsgate-system
  labels:
    app.kubernetes.io/name: nsgate
spec:
  selector:
    app.kubernetes.io/name: nsgate
    app.kubernetes.io/component: controller
  ports:
  - name: health
    port: 8080
    targetPort: health
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: nsgate-controller
  namespace: nsgate-system
  labels:
    app.kubernetes.io/name: nsgate
spec:
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: nsgate
      app.kubernetes.io/component: controller
  template:
    metadata:
      labels:
        app.kubernetes.io/name: nsgate
        app.kubernetes.io/component: controller
    spec:
      serviceAccountName: nsgate-controller
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
      - name: controller
        image: nsgate:0.1.0
        args:
        - controller
        - --health-address=:8080
        ports:
        - name: health
          containerPort: 8080
        startupProbe:
          httpGet:
            path: /healthz
            port: health
          periodSeconds: 2
          timeoutSeconds: 3
          failureThreshold: 30
        livenessProbe:
          httpGet:
            path: /healthz
            port: health
          periodSeconds: 10
          timeoutSeconds: 3
          failureThreshold: 6
        readinessProbe:
          httpGet:
            path: /readyz
            port: health
          periodSeconds: 3
          timeoutSeconds: 3
        resources:
          requests:
            cpu: 50m
            memory: 448Mi
          limits:
            memory: 1Gi
        env:
        - name: HTTP_PROXY
          value: ''
        - name: HTTPS_PROXY
          value: ''
        - name: NO_PROXY
          value: ''
        securityContext:
          allowPrivilegeEscalation: false
          capabilities:
            drop:
            - ALL
          readOnlyRootFilesystem: true
        volumeMounts:
        - name: tmp
          mountPath: /tmp
      volumes:
      - name: tmp
        emptyDir:
          medium: Memory
          sizeLimit: 16Mi
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: nsgate
  labels:
    app.kubernetes.io/name: nsgate
webhooks:
- name: selectors.nsgate.dev
  clientConfig:
    service:
      namespace: nsgate-system
      name: nsgate-webhook
      port: 8443
      path: /mutate
  admissionReviewVersions:
  - v1
  - v1beta1
  sideEffects: None
  failurePolicy: Ignore
  timeoutSeconds: 5
  rules:
  - apiGroups:
    - apps
    apiVersions:
    - '*'
    resources:
    - daemonsets
    - deployments
    - replicasets
    - statefulsets
    operations:
    - CREATE
    - UPDATE
    scope: Namespaced
  namespaceSelector:
    matchExpressions:
    - key: kubernetes.io/metadata.name
      operator: NotIn
      values:
      - kube-system
      - nsgate-system
  matchConditions:
  - name: selects-tag
    expression: object.spec.?selector.?matchLabels.orValue({}).exists(k, k.startsWith("scope.nsgate.dev/") && (oldObject == null || !(k in oldObject.spec.?selector.?matchLabels.orValue({}))))
- name: outside-1.demo.nsgate.dev
  clientConfig:
    service:
      namespace: nsgate-system
      name: nsgate-webhook
      port: 8443
      path: /mutate/demo/outside
  admissionReviewVersions:
  - v1
  - v1beta1
  sideEffects: None
  failurePolicy: Ignore
  timeoutSeconds: 5
  rules:
  - apiGroups:
    - ''
    apiVersions:
    - '*'
    resources:
    - configmaps
    - configmaps/status
    operations:
    - CREATE
    - UPDATE
    scope: Namespaced
  - apiGroups:
    - apps
    apiVersions:
    - '*'
    resources:
    - deployments
    - deployments/status
    operations:
    - CREATE
    - UPDATE
    scope: Namespaced
  namespaceSelector:
    matchExpressions:
    - key: nsgate.dev/demo
      operator: NotIn
      values:
      - 'true'
  reinvocationPolicy: IfNeeded
  objectSelector:
    matchLabels:
      scope.nsgate.dev/demo: 'true'
  matchConditions:
  - name: wrong-tag
    expression: 'request.userInfo.username != "system:serviceaccount:nsgate-system:nsgate-keeper" && object != null && (object.metadata.?labels[?"scope.nsgate.dev/demo"].orValue("?") == "true" && (oldObject == null ? "?" : oldObject.metadata.?labels[?"scope.nsgate.dev/demo"].orValue("?")) != "true")'
- name: outside-by-name.demo.nsgate.dev
  clientConfig:
    service:
      namespace: nsgate-system
      name: nsgate-webhook
      port: 8443
      path: /mutate/demo/outside
  admissionReviewVersions:
  - v1
  - v1beta1
  sideEffects: None
  failurePolicy: Ignore
  timeoutSeconds: 5
  rules:
  - apiGroups:
    - ''
    apiVersions:
    - '*'
    resources:
    - configmaps
    - configmaps/status
    operations:
    - CREATE
    - UPDATE
    scope: Namespaced
  - apiGroups:
    - apps
    apiVersions:
    - '*'
    resources:
    - deployments
    - deployments/status
    operations:
    - CREATE
    - UPDATE
    scope: Namespaced
  namespaceSelector:
    matchExpressions:
    - key: nsgate.dev/demo
      operator: In
      values:
      - 'true'
  reinvocationPolicy: IfNeeded
  objectSelector:
    matchLabels:
      scope.nsgate.dev/demo: 'true'
  matchConditions:
  - name: wrong-tag
    expression: '!(request.namespace != "nsgate-system" && !request.namespace.startsWith("kube-")) && request.userInfo.username != "system:serviceaccount:nsgate-system:nsgate-keeper" && object != null && (object.metadata.?labels[?"scope.nsgate.dev/demo"].orValue("?") == "true" && (oldObject == null ? "?" : oldObject.metadata.?labels[?"scope.nsgate.dev/demo"].orValue("?")) != "true")'
- name: inside.demo.nsgate.dev
  clientConfig:
    service:
      namespace: nsgate-system
      name: nsgate-webhook
      port: 8443
      path: /mutate/demo/inside
  admissionReviewVersions:
  - v1
  - v1beta1
  sideEffects: None
  failurePolicy: Ignore
  timeoutSeconds: 5
  rules:
  - apiGroups:
    - ''
    apiVersions:
    - '*'
    resources:
    - configmaps
    - configmaps/status
    operations:
    - CREATE
    - UPDATE
    scope: Namespaced
  - apiGroups:
    - apps
    apiVersions:
    - '*'
    resources:
    - deployments
    - deployments/status
    operations:
    - CREATE
    - UPDATE
    scope: Namespaced
  namespaceSelector:
    matchExpressions:
    - key: nsgate.dev/demo
      operator: In
      values:
      - 'true'
    - key: kubernetes.io/metadata.name
      operator: NotIn
      values:
      - nsgate-system
  reinvocationPolicy: IfNeeded
  objectSelector:
    matchExpressions:
    - key: scope.nsgate.dev/demo
      operator: NotIn
      values:
      - 'true'
  matchConditions:
  - name: wrong-tag
    expression: 'request.userInfo.username != "system:serviceaccount:nsgate-system:nsgate-keeper" && request.namespace != "nsgate-system" && !request.namespace.startsWith("kube-") && object != null && object.metadata.?labels[?"scope.nsgate.dev/demo"].orValue("?") != "true" && (request.?subResource.orValue('''') == '''' || object.metadata.?labels[?"scope.nsgate.dev/demo"].orValue("?") != (oldObject == null ? "?" : oldObject.metadata.?labels[?"scope.nsgate.dev/demo"].orValue("?")))'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: nsgate
  labels:
    app.kubernetes.io/name: nsgate
webhooks:
- name: config.nsgate.dev
  clientConfig:
    service:
      namespace: nsgate-system
      name: nsgate-webhook
      port: 8443
      path: /validate
  admissionReviewVersions:
  - v1
  - v1beta1
  sideEffects: None
  failurePolicy: Ignore
  timeoutSeconds: 5
  rules:
  - apiGroups:
    - ''
    apiVersions:
    - '*'
    resources:
    - configmaps
    operations:
    - CREATE
    - UPDATE
    scope: Namespaced
  namespaceSelector:
    matchLabels:
      kubernetes.io/metadata.name: nsgate-system
  matchConditions:
  - name: ours
    expression: object.metadata.name == "nsgate"
- name: outside-1.demo.nsgate.dev
  clientConfig:
    service:
      namespace: nsgate-system
      name: nsgate-webhook
      port: 8443
      path: /validate/demo/outside
  admissionReviewVersions:
  - v1
  - v1beta1
  sideEffects: None
  failurePolicy: Ignore
  timeoutSeconds: 5
  rules:
  - apiGroups:
    - ''
    apiVersions:
    - '*'
    resources:
    - configmaps
    - configmaps/status
    operations:
    - CREATE
    - UPDATE
    scope: Namespaced
  - apiGroups:
    - apps
    apiVersions:
    - '*'
    resources:
    - deployments
    - deployments/status
    operations:
    - CREATE
    - UPDATE
    scope: Namespaced
  namespaceSelector:
    matchExpressions:
    - key: nsgate.dev/demo
      operator: NotIn
      values:
      - 'true'
  objectSelector:
    matchLabels:
      scope.nsgate.dev/demo: 'true'
  matchConditions:
  - name: wrong-tag
    expression: 'request.userInfo.username != "system:serviceaccount:nsgate-system:nsgate-keeper" && object != null && (object.metadata.?labels[?"scope.nsgate.dev/demo"].orValue("?") == "true" && (oldObject == null ? "?" : oldObject.metadata.?labels[?"scope.nsgate.dev/demo"].orValue("?")) != "true")'
- name: outside-by-name.demo.nsgate.dev
  clientConfig:
    service:
      namespace: nsgate-system
      name: nsgate-webhook
      port: 8443
      path: /validate/demo/outside
  admissionReviewVersions:
  - v1
  - v1beta1
  sideEffects: None
  failurePolicy: Ignore
  timeoutSeconds: 5
  rules:
  - apiGroups:
    - ''
    apiVersions:
    - '*'
    resources:
    - configmaps
    - configmaps/status
    operations:
    - CREATE
    - UPDATE
    scope: Namespaced
  - apiGroups:
    - apps
    apiVersions:
    - '*'
    resources:
    - deployments
    - deployments/status
    operations:
    - CREATE
    - UPDATE
    scope: Namespaced
  namespaceSelector:
    matchExpressions:
    - key: nsgate.dev/demo
      operator: In
      values:
      - 'true'
  objectSelector:
    matchLabels:
      scope.nsgate.dev/demo: 'true'
  matchConditions:
  - name: wrong-tag
    expression: '!(request.namespace != "nsgate-system" && !request.namespace.startsWith("kube-")) && request.userInfo.username != "system:serviceaccount:nsgate-system:nsgate-keeper" && object != null && (object.metadata.?labels[?"scope.nsgate.dev/demo"].orValue("?") == "true" && (oldObject == null ? "?" : oldObject.metadata.?labels[?"scope.nsgate.dev/demo"].orValue("?")) != "true")'
- name: inside.demo.nsgate.dev
  clientConfig:
    service:
      namespace: nsgate-system
      name: nsgate-webhook
      port: 8443
      path: /validate/demo/inside
  admissionReviewVersions:
  - v1
  - v1beta1
  sideEffects: None
  failurePolicy: Ignore
  timeoutSeconds: 5
  rules:
  - apiGroups:
    - ''
    apiVersions:
    - '*'
    resources:
    - configmaps
    - configmaps/status
    operations:
    - CREATE
    - UPDATE
    scope: Namespaced
  - apiGroups:
    - apps
    apiVersions:
    - '*'
    resources:
    - deployments
    - deployments/status
    operations:
    - CREATE
    - UPDATE
    scope: Namespaced
  namespaceSelector:
    matchExpressions:
    - key: nsgate.dev/demo
      operator: In
      values:
      - 'true'
    - key: kubernetes.io/metadata.name
      operator: NotIn
      values:
      - nsgate-system
  objectSelector:
    matchExpressions:
    - key: scope.nsgate.dev/demo
      operator: NotIn
      values:
      - 'true'
  matchConditions:
  - name: wrong-tag
    expression: 'request.userInfo.username != "system:serviceaccount:nsgate-system:nsgate-keeper" && request.namespace != "nsgate-system" && !request.namespace.startsWith("kube-") && object != null && object.metadata.?labels[?"scope.nsgate.dev/demo"].orValue("?") != "true" && object.metadata.?labels[?"scope.nsgate.dev/demo"].orValue("?") != (oldObject == null ? "?" : oldObject.metadata.?labels[?"scope.nsgate.dev/demo"].orValue("?"))'
