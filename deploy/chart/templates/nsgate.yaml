---
apiVersion: "admissionregistration.k8s.io/v1"
kind: "ValidatingAdmissionPolicy"
metadata:
  name: "nsgate-keeper-tags"
  labels: {{ merge (dict "app.kubernetes.io/name" "nsgate") .Values.labels | toJson }}
spec:
  failurePolicy: "Fail"
  matchConstraints:
    matchPolicy: "Exact"
    resourceRules:
      -
        apiGroups: [""]
        apiVersions: ["*"]
        resources: ["configmaps"]
        operations: ["UPDATE"]
        scope: "Namespaced"
      -
        apiGroups: ["apps"]
        apiVersions: ["*"]
        resources: ["deployments"]
        operations: ["UPDATE"]
        scope: "Namespaced"
  matchConditions:
    -
      name: "keeper"
      expression: "request.userInfo.username == \"system:serviceaccount:{{ .Release.Namespace }}:nsgate-keeper\" && !(request.namespace == \"{{ .Release.Namespace }}\" && request.resource.resource + (request.resource.group == '' ? '' : '.' + request.resource.group) + '/' + request.name in [\"configmaps/nsgate-status\", \"secrets/nsgate-ca-key\", \"secrets/nsgate-tls\", \"leases.coordination.k8s.io/nsgate-keeper\"])"
  validations:
    -
      expression: "dyn(object).all(k, k in [\"metadata\"] || (k in dyn(oldObject) && dyn(object)[k] == dyn(oldObject)[k])) && dyn(oldObject).all(k, k in [\"metadata\"] || k in dyn(object)) && dyn(object).metadata.all(k, k in [\"labels\", \"managedFields\"] || (k in dyn(oldObject).metadata && dyn(object).metadata[k] == dyn(oldObject).metadata[k])) && dyn(oldObject).metadata.all(k, k in [\"labels\", \"managedFields\"] || k in dyn(object).metadata)"
      message: "nsgate's keeper may change only a tag, and this write, as mutated, changes more"
      reason: "Forbidden"
    -
      expression: "variables.was.all(k, k in variables.now || k in variables.tags) && variables.now.all(k, (k in variables.was && variables.was[k] == variables.now[k]) || (k in variables.tags && variables.tags[k] == variables.now[k]))"
      message: "nsgate's keeper may change no label but a tag, and this write, as mutated, changes another"
      reason: "Forbidden"
  variables:
    -
      name: "tags"
      expression: "{\"configmaps\": {\"scope.nsgate.dev/demo\": \"true\"}, \"deployments.apps\": {\"scope.nsgate.dev/demo\": \"true\"}}[request.resource.resource + (request.resource.group == '' ? '' : '.' + request.resource.group)]"
    -
      name: "now"
      expression: "dyn(object).metadata.?labels.orValue({})"
    -
      name: "was"
      expression: "dyn(oldObject).metadata.?labels.orValue({})"
---
apiVersion: "admissionregistration.k8s.io/v1"
kind: "ValidatingAdmissionPolicyBinding"
metadata:
  name: "nsgate-keeper-tags"
  labels: {{ merge (dict "app.kubernetes.io/name" "nsgate") .Values.labels | toJson }}
spec:
  policyName: "nsgate-keeper-tags"
  validationActions: ["Deny"]
---
apiVersion: "admissionregistration.k8s.io/v1"
kind: "ValidatingAdmissionPolicy"
metadata:
  name: "nsgate-keeper-grants"
  labels: {{ merge (dict "app.kubernetes.io/name" "nsgate") .Values.labels | toJson }}
spec:
  failurePolicy: "Fail"
  matchConstraints:
    matchPolicy: "Exact"
    resourceRules:
      -
        apiGroups: ["rbac.authorization.k8s.io"]
        apiVersions: ["*"]
        resources: ["rolebindings"]
        operations: ["CREATE", "UPDATE", "DELETE"]
        scope: "Namespaced"
  matchConditions:
    -
      name: "keeper"
      expression: "request.userInfo.username == \"system:serviceaccount:{{ .Release.Namespace }}:nsgate-keeper\""
  validations:
    -
      expression: "variables.name.startsWith(\"nsgate:\")"
      message: "nsgate's keeper may touch only its own RoleBindings"
      reason: "Forbidden"
    -
      expression: "object == null || (oldObject != null && object.?subjects.orValue([]) == oldObject.?subjects.orValue([]))"
      message: "nsgate's keeper may bind only the roles and subjects in its rendered config"
      reason: "Forbidden"
    -
      expression: "request.operation != 'CREATE'"
      message: "nsgate's keeper may grant only in a namespace that the scope's selector and names admit"
      reason: "Forbidden"
  variables:
    -
      name: "name"
      expression: "(object == null ? oldObject : object).metadata.name"
    -
      name: "bound"
      expression: "[object.roleRef.kind + '/' + object.roleRef.name] + object.?subjects.orValue([]).map(s, s.kind + '/' + s.?namespace.orValue('') + '/' + s.name)"
---
apiVersion: "admissionregistration.k8s.io/v1"
kind: "ValidatingAdmissionPolicyBinding"
metadata:
  name: "nsgate-keeper-grants"
  labels: {{ merge (dict "app.kubernetes.io/name" "nsgate") .Values.labels | toJson }}
spec:
  policyName: "nsgate-keeper-grants"
  validationActions: ["Deny"]
---
apiVersion: "admissionregistration.k8s.io/v1"
kind: "ValidatingAdmissionPolicy"
metadata:
  name: "nsgate-keeper-secret"
  labels: {{ merge (dict "app.kubernetes.io/name" "nsgate") .Values.labels | toJson }}
spec:
  failurePolicy: "Fail"
  matchConstraints:
    matchPolicy: "Exact"
    resourceRules:
      -
        apiGroups: [""]
        apiVersions: ["*"]
        resources: ["secrets"]
        operations: ["CREATE"]
        scope: "Namespaced"
  matchConditions:
    -
      name: "keeper"
      expression: "request.userInfo.username == \"system:serviceaccount:{{ .Release.Namespace }}:nsgate-keeper\""
  validations:
    -
      expression: "object.type == 'Opaque'"
      message: "nsgate's keeper makes Opaque Secrets"
      reason: "Forbidden"
---
apiVersion: "admissionregistration.k8s.io/v1"
kind: "ValidatingAdmissionPolicyBinding"
metadata:
  name: "nsgate-keeper-secret"
  labels: {{ merge (dict "app.kubernetes.io/name" "nsgate") .Values.labels | toJson }}
spec:
  policyName: "nsgate-keeper-secret"
  validationActions: ["Deny"]
---
apiVersion: "v1"
kind: "ServiceAccount"
metadata:
  name: "nsgate-keeper"
  namespace: "{{ .Release.Namespace }}"
  labels: {{ merge (dict "app.kubernetes.io/name" "nsgate") .Values.labels | toJson }}
{{- if .Values.certManager.enabled }}
---
apiVersion: "rbac.authorization.k8s.io/v1"
kind: "ClusterRole"
metadata:
  name: "nsgate-keeper"
  labels: {{ merge (dict "app.kubernetes.io/name" "nsgate") .Values.labels | toJson }}
rules:
  -
    apiGroups: [""]
    resources: ["namespaces"]
    verbs: ["get", "list", "watch"]
  -
    apiGroups: [""]
    resources: ["configmaps"]
    verbs: ["get", "list", "watch", "patch"]
  -
    apiGroups: ["apps"]
    resources: ["deployments"]
    verbs: ["get", "list", "watch", "patch"]
  -
    apiGroups: [""]
    resources: ["events"]
    verbs: ["create"]
{{- end }}
{{- if not .Values.certManager.enabled }}
---
apiVersion: "rbac.authorization.k8s.io/v1"
kind: "ClusterRole"
metadata:
  name: "nsgate-keeper"
  labels: {{ merge (dict "app.kubernetes.io/name" "nsgate") .Values.labels | toJson }}
rules:
  -
    apiGroups: [""]
    resources: ["namespaces"]
    verbs: ["get", "list", "watch"]
  -
    apiGroups: [""]
    resources: ["configmaps"]
    verbs: ["get", "list", "watch", "patch"]
  -
    apiGroups: ["apps"]
    resources: ["deployments"]
    verbs: ["get", "list", "watch", "patch"]
  -
    apiGroups: [""]
    resources: ["events"]
    verbs: ["create"]
  -
    apiGroups: ["admissionregistration.k8s.io"]
    resources: ["mutatingwebhookconfigurations", "validatingwebhookconfigurations"]
    verbs: ["get", "list", "watch"]
  -
    apiGroups: ["admissionregistration.k8s.io"]
    resources: ["mutatingwebhookconfigurations", "validatingwebhookconfigurations"]
    resourceNames: ["nsgate", "nsgate-02", "nsgate-03", "nsgate-04", "nsgate-05", "nsgate-06", "nsgate-07", "nsgate-08", "nsgate-09", "nsgate-10", "nsgate-11", "nsgate-12", "nsgate-13", "nsgate-14", "nsgate-15", "nsgate-16", "nsgate-17", "nsgate-18", "nsgate-19", "nsgate-20", "nsgate-21", "nsgate-22", "nsgate-23", "nsgate-24", "nsgate-25", "nsgate-26", "nsgate-27", "nsgate-28", "nsgate-29", "nsgate-30"]
    verbs: ["patch"]
{{- end }}
---
apiVersion: "rbac.authorization.k8s.io/v1"
kind: "ClusterRoleBinding"
metadata:
  name: "nsgate-keeper"
  labels: {{ merge (dict "app.kubernetes.io/name" "nsgate") .Values.labels | toJson }}
roleRef:
  apiGroup: "rbac.authorization.k8s.io"
  kind: "ClusterRole"
  name: "nsgate-keeper"
subjects:
  -
    kind: "ServiceAccount"
    name: "nsgate-keeper"
    namespace: "{{ .Release.Namespace }}"
{{- if .Values.certManager.enabled }}
---
apiVersion: "rbac.authorization.k8s.io/v1"
kind: "Role"
metadata:
  name: "nsgate-keeper"
  namespace: "{{ .Release.Namespace }}"
  labels: {{ merge (dict "app.kubernetes.io/name" "nsgate") .Values.labels | toJson }}
rules:
  -
    apiGroups: [""]
    resources: ["configmaps"]
    resourceNames: ["nsgate", "nsgate-status"]
    verbs: ["get", "list", "watch"]
  -
    apiGroups: ["coordination.k8s.io"]
    resources: ["leases"]
    resourceNames: ["nsgate-keeper"]
    verbs: ["get", "create", "update"]
  -
    apiGroups: [""]
    resources: ["configmaps"]
    resourceNames: ["nsgate-status"]
    verbs: ["create", "patch"]
{{- end }}
{{- if not .Values.certManager.enabled }}
---
apiVersion: "rbac.authorization.k8s.io/v1"
kind: "Role"
metadata:
  name: "nsgate-keeper"
  namespace: "{{ .Release.Namespace }}"
  labels: {{ merge (dict "app.kubernetes.io/name" "nsgate") .Values.labels | toJson }}
rules:
  -
    apiGroups: [""]
    resources: ["configmaps"]
    resourceNames: ["nsgate", "nsgate-status"]
    verbs: ["get", "list", "watch"]
  -
    apiGroups: ["coordination.k8s.io"]
    resources: ["leases"]
    resourceNames: ["nsgate-keeper"]
    verbs: ["get", "create", "update"]
  -
    apiGroups: [""]
    resources: ["configmaps"]
    resourceNames: ["nsgate-status"]
    verbs: ["create", "patch"]
  -
    apiGroups: [""]
    resources: ["secrets"]
    resourceNames: ["nsgate-ca-key", "nsgate-tls"]
    verbs: ["get", "list", "watch", "create", "patch"]
{{- end }}
---
apiVersion: "rbac.authorization.k8s.io/v1"
kind: "RoleBinding"
metadata:
  name: "nsgate-keeper"
  namespace: "{{ .Release.Namespace }}"
  labels: {{ merge (dict "app.kubernetes.io/name" "nsgate") .Values.labels | toJson }}
roleRef:
  apiGroup: "rbac.authorization.k8s.io"
  kind: "Role"
  name: "nsgate-keeper"
subjects:
  -
    kind: "ServiceAccount"
    name: "nsgate-keeper"
    namespace: "{{ .Release.Namespace }}"
---
apiVersion: "v1"
kind: "ServiceAccount"
metadata:
  name: "nsgate-webhook"
  namespace: "{{ .Release.Namespace }}"
  labels: {{ merge (dict "app.kubernetes.io/name" "nsgate") .Values.labels | toJson }}
---
apiVersion: "rbac.authorization.k8s.io/v1"
kind: "ClusterRole"
metadata:
  name: "nsgate-webhook"
  labels: {{ merge (dict "app.kubernetes.io/name" "nsgate") .Values.labels | toJson }}
rules:
  -
    apiGroups: [""]
    resources: ["namespaces"]
    verbs: ["get", "list", "watch"]
---
apiVersion: "rbac.authorization.k8s.io/v1"
kind: "ClusterRoleBinding"
metadata:
  name: "nsgate-webhook"
  labels: {{ merge (dict "app.kubernetes.io/name" "nsgate") .Values.labels | toJson }}
roleRef:
  apiGroup: "rbac.authorization.k8s.io"
  kind: "ClusterRole"
  name: "nsgate-webhook"
subjects:
  -
    kind: "ServiceAccount"
    name: "nsgate-webhook"
    namespace: "{{ .Release.Namespace }}"
---
apiVersion: "rbac.authorization.k8s.io/v1"
kind: "Role"
metadata:
  name: "nsgate-webhook"
  namespace: "{{ .Release.Namespace }}"
  labels: {{ merge (dict "app.kubernetes.io/name" "nsgate") .Values.labels | toJson }}
rules:
  -
    apiGroups: [""]
    resources: ["configmaps"]
    resourceNames: ["nsgate", "nsgate-status"]
    verbs: ["get", "list", "watch"]
  -
    apiGroups: [""]
    resources: ["secrets"]
    resourceNames: ["nsgate-tls"]
    verbs: ["get", "list", "watch"]
---
apiVersion: "rbac.authorization.k8s.io/v1"
kind: "RoleBinding"
metadata:
  name: "nsgate-webhook"
  namespace: "{{ .Release.Namespace }}"
  labels: {{ merge (dict "app.kubernetes.io/name" "nsgate") .Values.labels | toJson }}
roleRef:
  apiGroup: "rbac.authorization.k8s.io"
  kind: "Role"
  name: "nsgate-webhook"
subjects:
  -
    kind: "ServiceAccount"
    name: "nsgate-webhook"
    namespace: "{{ .Release.Namespace }}"
---
apiVersion: "v1"
kind: "ServiceAccount"
metadata:
  name: "nsgate-controller"
  namespace: "{{ .Release.Namespace }}"
  labels: {{ merge (dict "app.kubernetes.io/name" "nsgate") .Values.labels | toJson }}
---
apiVersion: "rbac.authorization.k8s.io/v1"
kind: "ClusterRole"
metadata:
  name: "nsgate-controller"
  labels: {{ merge (dict "app.kubernetes.io/name" "nsgate") .Values.labels | toJson }}
rules:
  -
    apiGroups: [""]
    resources: ["namespaces"]
    verbs: ["get", "list", "watch"]
  -
    apiGroups: [""]
    resources: ["configmaps"]
    verbs: ["get", "list", "watch"]
  -
    apiGroups: ["apps"]
    resources: ["deployments"]
    verbs: ["get", "list", "watch"]
---
apiVersion: "rbac.authorization.k8s.io/v1"
kind: "ClusterRoleBinding"
metadata:
  name: "nsgate-controller"
  labels: {{ merge (dict "app.kubernetes.io/name" "nsgate") .Values.labels | toJson }}
roleRef:
  apiGroup: "rbac.authorization.k8s.io"
  kind: "ClusterRole"
  name: "nsgate-controller"
subjects:
  -
    kind: "ServiceAccount"
    name: "nsgate-controller"
    namespace: "{{ .Release.Namespace }}"
---
apiVersion: "rbac.authorization.k8s.io/v1"
kind: "Role"
metadata:
  name: "nsgate-controller"
  namespace: "{{ .Release.Namespace }}"
  labels: {{ merge (dict "app.kubernetes.io/name" "nsgate") .Values.labels | toJson }}
rules:
  -
    apiGroups: [""]
    resources: ["configmaps"]
    resourceNames: ["nsgate", "nsgate-status"]
    verbs: ["get", "list", "watch"]
  -
    apiGroups: ["coordination.k8s.io"]
    resources: ["leases"]
    resourceNames: ["nsgate-controller", "nsgate-controller-demo"]
    verbs: ["get", "create", "update"]
---
apiVersion: "rbac.authorization.k8s.io/v1"
kind: "RoleBinding"
metadata:
  name: "nsgate-controller"
  namespace: "{{ .Release.Namespace }}"
  labels: {{ merge (dict "app.kubernetes.io/name" "nsgate") .Values.labels | toJson }}
roleRef:
  apiGroup: "rbac.authorization.k8s.io"
  kind: "Role"
  name: "nsgate-controller"
subjects:
  -
    kind: "ServiceAccount"
    name: "nsgate-controller"
    namespace: "{{ .Release.Namespace }}"
---
apiVersion: "rbac.authorization.k8s.io/v1"
kind: "ClusterRole"
metadata:
  name: "nsgate-keeper-grants"
  labels: {{ merge (dict "app.kubernetes.io/name" "nsgate") .Values.labels | toJson }}
rules:
  -
    apiGroups: ["rbac.authorization.k8s.io"]
    resources: ["rolebindings"]
    verbs: ["get", "list", "watch", "patch", "delete"]
---
apiVersion: "rbac.authorization.k8s.io/v1"
kind: "ClusterRoleBinding"
metadata:
  name: "nsgate-keeper-grants"
  labels: {{ merge (dict "app.kubernetes.io/name" "nsgate") .Values.labels | toJson }}
roleRef:
  apiGroup: "rbac.authorization.k8s.io"
  kind: "ClusterRole"
  name: "nsgate-keeper-grants"
subjects:
  -
    kind: "ServiceAccount"
    name: "nsgate-keeper"
    namespace: "{{ .Release.Namespace }}"
---
apiVersion: "rbac.authorization.k8s.io/v1"
kind: "Role"
metadata:
  name: "nsgate-scopes"
  namespace: "{{ .Release.Namespace }}"
  labels: {{ merge (dict "app.kubernetes.io/name" "nsgate") .Values.labels | toJson }}
rules:
  -
    apiGroups: [""]
    resources: ["configmaps"]
    resourceNames: ["nsgate-scopes"]
    verbs: ["get"]
---
apiVersion: "rbac.authorization.k8s.io/v1"
kind: "RoleBinding"
metadata:
  name: "nsgate-scopes"
  namespace: "{{ .Release.Namespace }}"
  labels: {{ merge (dict "app.kubernetes.io/name" "nsgate") .Values.labels | toJson }}
roleRef:
  apiGroup: "rbac.authorization.k8s.io"
  kind: "Role"
  name: "nsgate-scopes"
subjects:
  -
    apiGroup: "rbac.authorization.k8s.io"
    kind: "Group"
    name: "system:authenticated"
---
apiVersion: "v1"
kind: "ConfigMap"
metadata:
  name: "nsgate-scopes"
  namespace: "{{ .Release.Namespace }}"
  labels: {{ merge (dict "app.kubernetes.io/name" "nsgate") .Values.labels | toJson }}
data:
  scopes.json: "[{\"name\":\"demo\",\"resources\":[\"configmaps\",\"deployments.apps\"],\"selector\":[{\"key\":\"nsgate.dev/demo\",\"operator\":\"In\",\"values\":[\"true\"]}],\"tag\":\"scope.nsgate.dev/demo=true\",\"tagged\":[\"configmaps\",\"deployments.apps\"]}]"
---
apiVersion: "v1"
kind: "ConfigMap"
metadata:
  name: "nsgate"
  namespace: "{{ .Release.Namespace }}"
  labels: {{ merge (dict "app.kubernetes.io/name" "nsgate") .Values.labels | toJson }}
data:
  config.yaml: "version: 1\nscopes:\n- name: demo\n  namespaces:\n    selector: nsgate.dev/demo=true\n  resources:\n  - configmaps\n  - deployments.apps\n"
---
apiVersion: "v1"
kind: "Service"
metadata:
  name: "nsgate-keeper"
  namespace: "{{ .Release.Namespace }}"
  labels: {{ merge (dict "app.kubernetes.io/name" "nsgate") .Values.labels | toJson }}
spec:
  selector:
    app.kubernetes.io/name: "nsgate"
    app.kubernetes.io/component: "keeper"
  ports:
    -
      name: "health"
      port: 8080
      targetPort: "health"
{{- if .Values.certManager.enabled }}
---
apiVersion: "apps/v1"
kind: "Deployment"
metadata:
  name: "nsgate-keeper"
  namespace: "{{ .Release.Namespace }}"
  labels: {{ merge (dict "app.kubernetes.io/name" "nsgate") .Values.labels | toJson }}
spec:
  replicas: {{ toJson .Values.keeper.replicas }}
  selector:
    matchLabels:
      app.kubernetes.io/name: "nsgate"
      app.kubernetes.io/component: "keeper"
  template:
    metadata:
      labels: {{ merge (dict "app.kubernetes.io/name" "nsgate" "app.kubernetes.io/component" "keeper") .Values.labels | toJson }}
    spec:
      serviceAccountName: "nsgate-keeper"
      enableServiceLinks: false
{{- if .Values.imagePullSecrets }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
{{- end }}
{{- if .Values.priorityClassName }}
      priorityClassName: {{ toJson .Values.priorityClassName }}
{{- end }}
{{- if .Values.nodeSelector }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
{{- end }}
{{- if .Values.tolerations }}
      tolerations: {{ toJson .Values.tolerations }}
{{- end }}
{{- if .Values.affinity }}
      affinity: {{ toJson .Values.affinity }}
{{- end }}
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: "RuntimeDefault"
      containers:
        -
          name: "keeper"
          image: {{ toJson .Values.image }}
{{- if .Values.imagePullPolicy }}
          imagePullPolicy: {{ toJson .Values.imagePullPolicy }}
{{- end }}
          args: ["keeper", "--health-address=:8080", "--external-certificates"]
          ports:
            -
              name: "health"
              containerPort: 8080
          startupProbe:
            httpGet:
              path: "/healthz"
              port: "health"
            periodSeconds: 2
            timeoutSeconds: 3
            failureThreshold: 30
          livenessProbe:
            httpGet:
              path: "/healthz"
              port: "health"
            periodSeconds: 10
            timeoutSeconds: 3
            failureThreshold: 6
          readinessProbe:
            httpGet:
              path: "/readyz"
              port: "health"
            periodSeconds: 3
            timeoutSeconds: 3
          resources: {{ toJson .Values.keeper.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop: ["ALL"]
            readOnlyRootFilesystem: true
          volumeMounts:
            -
              name: "tmp"
              mountPath: "/tmp"
      volumes:
        -
          name: "tmp"
          emptyDir:
            medium: "Memory"
            sizeLimit: "16Mi"
{{- end }}
{{- if not .Values.certManager.enabled }}
---
apiVersion: "apps/v1"
kind: "Deployment"
metadata:
  name: "nsgate-keeper"
  namespace: "{{ .Release.Namespace }}"
  labels: {{ merge (dict "app.kubernetes.io/name" "nsgate") .Values.labels | toJson }}
spec:
  replicas: {{ toJson .Values.keeper.replicas }}
  selector:
    matchLabels:
      app.kubernetes.io/name: "nsgate"
      app.kubernetes.io/component: "keeper"
  template:
    metadata:
      labels: {{ merge (dict "app.kubernetes.io/name" "nsgate" "app.kubernetes.io/component" "keeper") .Values.labels | toJson }}
    spec:
      serviceAccountName: "nsgate-keeper"
      enableServiceLinks: false
{{- if .Values.imagePullSecrets }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
{{- end }}
{{- if .Values.priorityClassName }}
      priorityClassName: {{ toJson .Values.priorityClassName }}
{{- end }}
{{- if .Values.nodeSelector }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
{{- end }}
{{- if .Values.tolerations }}
      tolerations: {{ toJson .Values.tolerations }}
{{- end }}
{{- if .Values.affinity }}
      affinity: {{ toJson .Values.affinity }}
{{- end }}
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: "RuntimeDefault"
      containers:
        -
          name: "keeper"
          image: {{ toJson .Values.image }}
{{- if .Values.imagePullPolicy }}
          imagePullPolicy: {{ toJson .Values.imagePullPolicy }}
{{- end }}
          args: ["keeper", "--health-address=:8080"]
          ports:
            -
              name: "health"
              containerPort: 8080
          startupProbe:
            httpGet:
              path: "/healthz"
              port: "health"
            periodSeconds: 2
            timeoutSeconds: 3
            failureThreshold: 30
          livenessProbe:
            httpGet:
              path: "/healthz"
              port: "health"
            periodSeconds: 10
            timeoutSeconds: 3
            failureThreshold: 6
          readinessProbe:
            httpGet:
              path: "/readyz"
              port: "health"
            periodSeconds: 3
            timeoutSeconds: 3
          resources: {{ toJson .Values.keeper.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop: ["ALL"]
            readOnlyRootFilesystem: true
          volumeMounts:
            -
              name: "tmp"
              mountPath: "/tmp"
      volumes:
        -
          name: "tmp"
          emptyDir:
            medium: "Memory"
            sizeLimit: "16Mi"
{{- end }}
---
apiVersion: "v1"
kind: "Service"
metadata:
  name: "nsgate-webhook"
  namespace: "{{ .Release.Namespace }}"
  labels: {{ merge (dict "app.kubernetes.io/name" "nsgate") .Values.labels | toJson }}
spec:
  selector:
    app.kubernetes.io/name: "nsgate"
    app.kubernetes.io/component: "webhook"
  ports:
    -
      name: "https"
      port: 8443
      targetPort: "https"
    -
      name: "health"
      port: 8080
      targetPort: "health"
---
apiVersion: "apps/v1"
kind: "Deployment"
metadata:
  name: "nsgate-webhook"
  namespace: "{{ .Release.Namespace }}"
  labels: {{ merge (dict "app.kubernetes.io/name" "nsgate") .Values.labels | toJson }}
spec:
  replicas: {{ toJson .Values.webhook.replicas }}
  selector:
    matchLabels:
      app.kubernetes.io/name: "nsgate"
      app.kubernetes.io/component: "webhook"
  template:
    metadata:
      labels: {{ merge (dict "app.kubernetes.io/name" "nsgate" "app.kubernetes.io/component" "webhook") .Values.labels | toJson }}
    spec:
      serviceAccountName: "nsgate-webhook"
      enableServiceLinks: false
{{- if .Values.imagePullSecrets }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
{{- end }}
{{- if .Values.priorityClassName }}
      priorityClassName: {{ toJson .Values.priorityClassName }}
{{- end }}
{{- if .Values.nodeSelector }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
{{- end }}
{{- if .Values.tolerations }}
      tolerations: {{ toJson .Values.tolerations }}
{{- end }}
{{- if .Values.affinity }}
      affinity: {{ toJson .Values.affinity }}
{{- end }}
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: "RuntimeDefault"
      containers:
        -
          name: "webhook"
          image: {{ toJson .Values.image }}
{{- if .Values.imagePullPolicy }}
          imagePullPolicy: {{ toJson .Values.imagePullPolicy }}
{{- end }}
          args:
            - "webhook"
            - {{ print "--health-address=:" .Values.webhook.healthPort | quote }}
            - {{ print "--address=:" .Values.webhook.port | quote }}
          ports:
            -
              name: "https"
              containerPort: {{ toJson .Values.webhook.port }}
            -
              name: "health"
              containerPort: {{ toJson .Values.webhook.healthPort }}
          startupProbe:
            httpGet:
              path: "/healthz"
              port: "health"
            periodSeconds: 2
            timeoutSeconds: 3
            failureThreshold: 30
          livenessProbe:
            httpGet:
              path: "/healthz"
              port: "health"
            periodSeconds: 10
            timeoutSeconds: 3
            failureThreshold: 6
          readinessProbe:
            httpGet:
              path: "/readyz"
              port: "health"
            periodSeconds: 3
            timeoutSeconds: 3
          resources: {{ toJson .Values.webhook.resources }}
          lifecycle:
            preStop:
              sleep:
                seconds: 5
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop: ["ALL"]
            readOnlyRootFilesystem: true
          volumeMounts:
            -
              name: "tmp"
              mountPath: "/tmp"
      volumes:
        -
          name: "tmp"
          emptyDir:
            medium: "Memory"
            sizeLimit: "16Mi"
{{- if .Values.hostNetwork }}
      hostNetwork: {{ toJson .Values.hostNetwork }}
{{- end }}
      topologySpreadConstraints:
        -
          maxSkew: 1
          topologyKey: "kubernetes.io/hostname"
          whenUnsatisfiable: "ScheduleAnyway"
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: "nsgate"
              app.kubernetes.io/component: "webhook"
        -
          maxSkew: 1
          topologyKey: "topology.kubernetes.io/zone"
          whenUnsatisfiable: "ScheduleAnyway"
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: "nsgate"
              app.kubernetes.io/component: "webhook"
{{- if .Values.hostNetwork }}
  strategy:
    rollingUpdate:
      maxUnavailable: 1
{{- end }}
---
apiVersion: "policy/v1"
kind: "PodDisruptionBudget"
metadata:
  name: "nsgate-webhook"
  namespace: "{{ .Release.Namespace }}"
  labels: {{ merge (dict "app.kubernetes.io/name" "nsgate") .Values.labels | toJson }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: "AlwaysAllow"
  selector:
    matchLabels:
      app.kubernetes.io/name: "nsgate"
      app.kubernetes.io/component: "webhook"
---
apiVersion: "v1"
kind: "Service"
metadata:
  name: "nsgate-controller"
  namespace: "{{ .Release.Namespace }}"
  labels: {{ merge (dict "app.kubernetes.io/name" "nsgate") .Values.labels | toJson }}
spec:
  selector:
    app.kubernetes.io/name: "nsgate"
    app.kubernetes.io/component: "controller"
  ports:
    -
      name: "health"
      port: 8080
      targetPort: "health"
---
apiVersion: "apps/v1"
kind: "Deployment"
metadata:
  name: "nsgate-controller"
  namespace: "{{ .Release.Namespace }}"
  labels: {{ merge (dict "app.kubernetes.io/name" "nsgate") .Values.labels | toJson }}
spec:
  replicas: {{ toJson .Values.controller.replicas }}
  selector:
    matchLabels:
      app.kubernetes.io/name: "nsgate"
      app.kubernetes.io/component: "controller"
  template:
    metadata:
      labels: {{ merge (dict "app.kubernetes.io/name" "nsgate" "app.kubernetes.io/component" "controller") .Values.labels | toJson }}
    spec:
      serviceAccountName: "nsgate-controller"
      enableServiceLinks: false
{{- if .Values.imagePullSecrets }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
{{- end }}
{{- if .Values.priorityClassName }}
      priorityClassName: {{ toJson .Values.priorityClassName }}
{{- end }}
{{- if .Values.nodeSelector }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
{{- end }}
{{- if .Values.tolerations }}
      tolerations: {{ toJson .Values.tolerations }}
{{- end }}
{{- if .Values.affinity }}
      affinity: {{ toJson .Values.affinity }}
{{- end }}
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: "RuntimeDefault"
      containers:
        -
          name: "controller"
          image: {{ toJson .Values.image }}
{{- if .Values.imagePullPolicy }}
          imagePullPolicy: {{ toJson .Values.imagePullPolicy }}
{{- end }}
          args: ["controller", "--health-address=:8080"]
          ports:
            -
              name: "health"
              containerPort: 8080
          startupProbe:
            httpGet:
              path: "/healthz"
              port: "health"
            periodSeconds: 2
            timeoutSeconds: 3
            failureThreshold: 30
          livenessProbe:
            httpGet:
              path: "/healthz"
              port: "health"
            periodSeconds: 10
            timeoutSeconds: 3
            failureThreshold: 6
          readinessProbe:
            httpGet:
              path: "/readyz"
              port: "health"
            periodSeconds: 3
            timeoutSeconds: 3
          resources: {{ toJson .Values.controller.resources }}
          "env":
            -
              name: "HTTP_PROXY"
              value: {{ toJson .Values.httpProxy }}
            -
              name: "HTTPS_PROXY"
              value: {{ toJson .Values.httpsProxy }}
            -
              name: "NO_PROXY"
              value: {{ toJson .Values.noProxy }}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop: ["ALL"]
            readOnlyRootFilesystem: true
          volumeMounts:
            -
              name: "tmp"
              mountPath: "/tmp"
      volumes:
        -
          name: "tmp"
          emptyDir:
            medium: "Memory"
            sizeLimit: "16Mi"
{{- if .Values.certManager.enabled }}
---
apiVersion: "cert-manager.io/v1"
kind: "Issuer"
metadata:
  name: "nsgate-self-signed"
  namespace: "{{ .Release.Namespace }}"
  labels: {{ merge (dict "app.kubernetes.io/name" "nsgate") .Values.labels | toJson }}
spec:
  selfSigned: {}
{{- end }}
{{- if .Values.certManager.enabled }}
---
apiVersion: "cert-manager.io/v1"
kind: "Certificate"
metadata:
  name: "nsgate-ca"
  namespace: "{{ .Release.Namespace }}"
  labels: {{ merge (dict "app.kubernetes.io/name" "nsgate") .Values.labels | toJson }}
spec:
  secretTemplate:
    labels:
      app.kubernetes.io/name: "nsgate"
  privateKey:
    algorithm: "ECDSA"
    rotationPolicy: "Never"
  isCA: true
  commonName: "nsgate CA"
  duration: "87600h"
  secretName: "nsgate-ca"
  issuerRef:
    name: "nsgate-self-signed"
{{- end }}
{{- if .Values.certManager.enabled }}
---
apiVersion: "cert-manager.io/v1"
kind: "Issuer"
metadata:
  name: "nsgate-ca"
  namespace: "{{ .Release.Namespace }}"
  labels: {{ merge (dict "app.kubernetes.io/name" "nsgate") .Values.labels | toJson }}
spec:
  "ca":
    secretName: "nsgate-ca"
{{- end }}
{{- if .Values.certManager.enabled }}
---
apiVersion: "cert-manager.io/v1"
kind: "Certificate"
metadata:
  name: "nsgate-tls"
  namespace: "{{ .Release.Namespace }}"
  labels: {{ merge (dict "app.kubernetes.io/name" "nsgate") .Values.labels | toJson }}
spec:
  dnsNames: ["nsgate-webhook.{{ .Release.Namespace }}.svc", "nsgate-proxy.{{ .Release.Namespace }}.svc"]
  secretName: "nsgate-tls"
  secretTemplate:
    labels:
      app.kubernetes.io/name: "nsgate"
  privateKey:
    algorithm: "ECDSA"
  issuerRef:
    name: "nsgate-ca"
{{- end }}
{{- if .Values.serviceMonitor.enabled }}
---
apiVersion: "monitoring.coreos.com/v1"
kind: "ServiceMonitor"
metadata:
  name: "nsgate"
  namespace: "{{ .Release.Namespace }}"
  labels: {{ merge (dict "app.kubernetes.io/name" "nsgate") .Values.labels | toJson }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: "nsgate"
  endpoints:
    -
      port: "health"
{{- end }}
{{- if .Values.alerts.enabled }}
---
apiVersion: "monitoring.coreos.com/v1"
kind: "PrometheusRule"
metadata:
  name: "nsgate"
  namespace: "{{ .Release.Namespace }}"
  labels: {{ merge (dict "app.kubernetes.io/name" "nsgate") .Values.labels | toJson }}
spec:
  groups:
    -
      name: "nsgate"
      rules:
        -
          alert: "NsgateWebhookFailsOpen"
          expr: "sum(rate(apiserver_admission_webhook_fail_open_count{name=~\".*[.]nsgate[.]dev\"}[5m])) > 0"
          "for": "10m"
          annotations:
            summary: "The API server cannot reach the webhook. Run nsgate status."
        -
          alert: "NsgateHasNoKeeper"
          expr: "absent(nsgate_keeper_leading == 1)"
          "for": "5m"
          annotations:
            summary: "No keeper runs. Tags and grants go stale, and deleting a member namespace hangs."
        -
          alert: "NsgateKeeperReportsProblems"
          expr: "max(nsgate_keeper_problems) > 0"
          "for": "30m"
          annotations:
            summary: "The keeper cannot patch an object or watch a kind. Run nsgate status."
        -
          alert: "NsgateStatusNotWritten"
          expr: "max(nsgate_status_write_failing) > 0"
          "for": "5m"
          annotations:
            summary: "The keeper cannot write nsgate-status, so drains do not end. Run nsgate status."
        -
          alert: "NsgateLargeChange"
          expr: "time() - max by (scope) (nsgate_large_change_seconds) < 900"
          annotations:
            summary: "One edit has added or removed many members of scope \x7b{ $labels.scope }}. Run nsgate status."
        -
          alert: "NsgateChangeHeld"
          expr: "max(nsgate_held_changes) > 0"
          "for": "5m"
          annotations:
            summary: "A scope's brake holds back a large edit. Undo the edit, or run nsgate confirm."
        -
          alert: "NsgateSourceBroken"
          expr: "max(nsgate_broken_sources) > 0"
          "for": "10m"
          annotations:
            summary: "The config or a live list is missing or malformed. Its last good version still applies."
        -
          alert: "NsgateCertificateExpiresSoon"
          expr: "min(nsgate_certificate_expiry_seconds > 0) - time() < 14 * 86400"
          annotations:
            summary: "The serving certificate was not renewed and expires within 14 days."
        -
          alert: "NsgateDrainIsLong"
          expr: "max(nsgate_draining_namespaces) > 0"
          "for": "1d"
          annotations:
            summary: "A namespace that opted out still waits for objects or finalizers. Run nsgate status."
        -
          alert: "NsgateHandlersFail"
          expr: "sum(rate(nsgate_call_failures_total[10m])) > 0"
          "for": "30m"
          annotations:
            summary: "A handler keeps raising exceptions. See the controller's log."
        -
          alert: "NsgateClusterDown"
          expr: "nsgate_cluster_up == 0"
          "for": "10m"
          annotations:
            summary: "Cluster \x7b{ $labels.cluster }} is \x7b{ $labels.reason }}."
        -
          alert: "NsgateShardsStuck"
          expr: "max by (shards) (nsgate_shard_moving_namespaces) > 0 or max by (shards) (nsgate_shard_replicas) == 0"
          "for": "5m"
          annotations:
            summary: "Some namespaces of \x7b{ $labels.shards }} are served by no Pod. Run nsgate status."
        -
          alert: "NsgateViewerFenced"
          expr: "max(nsgate_proxy_problems{type=\"fenced\"}) > 0"
          "for": "2m"
          annotations:
            summary: "The proxy keeps refusing an operator's writes in a member. Run nsgate status."
        -
          alert: "NsgateViewerBehind"
          expr: "max(nsgate_proxy_problems{type=~\"unreadable|stranded\"}) > 0"
          "for": "2m"
          annotations:
            summary: "The proxy cannot show an operator one of its kinds. nsgate status names the cause."
        -
          alert: "NsgateWriteNotRepeated"
          expr: "max(nsgate_proxy_problems{type=\"unrepeated\"}) > 0"
          "for": "5m"
          annotations:
            summary: "An operator may have given up on a write that the proxy refused. Run nsgate status."
        -
          alert: "NsgateOperatorUnconfined"
          expr: "max(nsgate_unconfined_accounts) > 0"
          "for": "10m"
          annotations:
            summary: "An adopted operator has cluster-wide rights again. nsgate status names them."
{{- end }}
{{- if .Values.networkPolicy.enabled }}
---
apiVersion: "networking.k8s.io/v1"
kind: "NetworkPolicy"
metadata:
  name: "nsgate-keeper"
  namespace: "{{ .Release.Namespace }}"
  labels: {{ merge (dict "app.kubernetes.io/name" "nsgate") .Values.labels | toJson }}
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: "nsgate"
      app.kubernetes.io/component: "keeper"
  policyTypes: ["Ingress"]
  ingress:
    -
      ports:
        -
          port: "health"
{{- end }}
{{- if .Values.networkPolicy.enabled }}
---
apiVersion: "networking.k8s.io/v1"
kind: "NetworkPolicy"
metadata:
  name: "nsgate-webhook"
  namespace: "{{ .Release.Namespace }}"
  labels: {{ merge (dict "app.kubernetes.io/name" "nsgate") .Values.labels | toJson }}
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: "nsgate"
      app.kubernetes.io/component: "webhook"
  policyTypes: ["Ingress"]
  ingress:
    -
      ports:
        -
          port: "health"
        -
          port: "https"
{{- end }}
{{- if .Values.networkPolicy.enabled }}
---
apiVersion: "networking.k8s.io/v1"
kind: "NetworkPolicy"
metadata:
  name: "nsgate-controller"
  namespace: "{{ .Release.Namespace }}"
  labels: {{ merge (dict "app.kubernetes.io/name" "nsgate") .Values.labels | toJson }}
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: "nsgate"
      app.kubernetes.io/component: "controller"
  policyTypes: ["Ingress"]
  ingress:
    -
      ports:
        -
          port: "health"
{{- end }}
{{- if .Values.flowSchema.enabled }}
---
apiVersion: "flowcontrol.apiserver.k8s.io/v1"
kind: "PriorityLevelConfiguration"
metadata:
  name: "nsgate"
  labels: {{ merge (dict "app.kubernetes.io/name" "nsgate") .Values.labels | toJson }}
spec:
  type: "Limited"
  limited:
    nominalConcurrencyShares: 30
    lendablePercent: 50
    limitResponse:
      type: "Queue"
      queuing:
        queues: 64
        handSize: 6
        queueLengthLimit: 50
{{- end }}
{{- if .Values.flowSchema.enabled }}
---
apiVersion: "flowcontrol.apiserver.k8s.io/v1"
kind: "FlowSchema"
metadata:
  name: "nsgate"
  labels: {{ merge (dict "app.kubernetes.io/name" "nsgate") .Values.labels | toJson }}
spec:
  priorityLevelConfiguration:
    name: "nsgate"
  matchingPrecedence: 1000
  distinguisherMethod:
    type: "ByUser"
  rules:
    -
      subjects:
        -
          kind: "ServiceAccount"
          serviceAccount:
            namespace: "{{ .Release.Namespace }}"
            name: "*"
      resourceRules:
        -
          verbs: ["*"]
          apiGroups: ["*"]
          resources: ["*"]
          namespaces: ["*"]
          clusterScope: true
{{- end }}
{{- if .Values.certManager.enabled }}
---
apiVersion: "admissionregistration.k8s.io/v1"
kind: "MutatingWebhookConfiguration"
metadata:
  name: "nsgate"
  labels: {{ merge (dict "app.kubernetes.io/name" "nsgate") .Values.labels | toJson }}
  annotations:
    cert-manager.io/inject-ca-from: "{{ .Release.Namespace }}/nsgate-ca"
webhooks:
  -
    name: "selectors.nsgate.dev"
    clientConfig:
      service:
        namespace: "{{ .Release.Namespace }}"
        name: "nsgate-webhook"
        port: 8443
        path: "/mutate"
    admissionReviewVersions: ["v1", "v1beta1"]
    sideEffects: "None"
    failurePolicy: "Ignore"
    timeoutSeconds: 5
    rules:
      -
        apiGroups: ["apps"]
        apiVersions: ["*"]
        resources: ["daemonsets", "deployments", "replicasets", "statefulsets"]
        operations: ["CREATE", "UPDATE"]
        scope: "Namespaced"
    namespaceSelector:
      matchExpressions:
        -
          "key": "kubernetes.io/metadata.name"
          operator: "NotIn"
          values: ["kube-system", "{{ .Release.Namespace }}"]
    matchConditions:
      -
        name: "selects-tag"
        expression: "object.spec.?selector.?matchLabels.orValue({}).exists(k, k.startsWith(\"scope.nsgate.dev/\") && (oldObject == null || !(k in oldObject.spec.?selector.?matchLabels.orValue({}))))"
  -
    name: "outside-1.demo.nsgate.dev"
    clientConfig:
      service:
        namespace: "{{ .Release.Namespace }}"
        name: "nsgate-webhook"
        port: 8443
        path: "/mutate/demo/outside"
    admissionReviewVersions: ["v1", "v1beta1"]
    sideEffects: "None"
    failurePolicy: "Ignore"
    timeoutSeconds: 5
    rules:
      -
        apiGroups: [""]
        apiVersions: ["*"]
        resources: ["configmaps", "configmaps/status"]
        operations: ["CREATE", "UPDATE"]
        scope: "Namespaced"
      -
        apiGroups: ["apps"]
        apiVersions: ["*"]
        resources: ["deployments", "deployments/status"]
        operations: ["CREATE", "UPDATE"]
        scope: "Namespaced"
    namespaceSelector:
      matchExpressions:
        -
          "key": "nsgate.dev/demo"
          operator: "NotIn"
          values: ["true"]
    reinvocationPolicy: "IfNeeded"
    objectSelector:
      matchLabels:
        scope.nsgate.dev/demo: "true"
    matchConditions:
      -
        name: "wrong-tag"
        expression: "request.userInfo.username != \"system:serviceaccount:{{ .Release.Namespace }}:nsgate-keeper\" && object != null && (object.metadata.?labels[?\"scope.nsgate.dev/demo\"].orValue(\"?\") == \"true\" && (oldObject == null ? \"?\" : oldObject.metadata.?labels[?\"scope.nsgate.dev/demo\"].orValue(\"?\")) != \"true\")"
  -
    name: "outside-by-name.demo.nsgate.dev"
    clientConfig:
      service:
        namespace: "{{ .Release.Namespace }}"
        name: "nsgate-webhook"
        port: 8443
        path: "/mutate/demo/outside"
    admissionReviewVersions: ["v1", "v1beta1"]
    sideEffects: "None"
    failurePolicy: "Ignore"
    timeoutSeconds: 5
    rules:
      -
        apiGroups: [""]
        apiVersions: ["*"]
        resources: ["configmaps", "configmaps/status"]
        operations: ["CREATE", "UPDATE"]
        scope: "Namespaced"
      -
        apiGroups: ["apps"]
        apiVersions: ["*"]
        resources: ["deployments", "deployments/status"]
        operations: ["CREATE", "UPDATE"]
        scope: "Namespaced"
    namespaceSelector:
      matchExpressions:
        -
          "key": "nsgate.dev/demo"
          operator: "In"
          values: ["true"]
    reinvocationPolicy: "IfNeeded"
    objectSelector:
      matchLabels:
        scope.nsgate.dev/demo: "true"
    matchConditions:
      -
        name: "wrong-tag"
        expression: "!(request.namespace != \"{{ .Release.Namespace }}\" && !request.namespace.startsWith(\"kube-\")) && request.userInfo.username != \"system:serviceaccount:{{ .Release.Namespace }}:nsgate-keeper\" && object != null && (object.metadata.?labels[?\"scope.nsgate.dev/demo\"].orValue(\"?\") == \"true\" && (oldObject == null ? \"?\" : oldObject.metadata.?labels[?\"scope.nsgate.dev/demo\"].orValue(\"?\")) != \"true\")"
  -
    name: "inside.demo.nsgate.dev"
    clientConfig:
      service:
        namespace: "{{ .Release.Namespace }}"
        name: "nsgate-webhook"
        port: 8443
        path: "/mutate/demo/inside"
    admissionReviewVersions: ["v1", "v1beta1"]
    sideEffects: "None"
    failurePolicy: "Ignore"
    timeoutSeconds: 5
    rules:
      -
        apiGroups: [""]
        apiVersions: ["*"]
        resources: ["configmaps", "configmaps/status"]
        operations: ["CREATE", "UPDATE"]
        scope: "Namespaced"
      -
        apiGroups: ["apps"]
        apiVersions: ["*"]
        resources: ["deployments", "deployments/status"]
        operations: ["CREATE", "UPDATE"]
        scope: "Namespaced"
    namespaceSelector:
      matchExpressions:
        -
          "key": "nsgate.dev/demo"
          operator: "In"
          values: ["true"]
        -
          "key": "kubernetes.io/metadata.name"
          operator: "NotIn"
          values: ["{{ .Release.Namespace }}"]
    reinvocationPolicy: "IfNeeded"
    objectSelector:
      matchExpressions:
        -
          "key": "scope.nsgate.dev/demo"
          operator: "NotIn"
          values: ["true"]
    matchConditions:
      -
        name: "wrong-tag"
        expression: "request.userInfo.username != \"system:serviceaccount:{{ .Release.Namespace }}:nsgate-keeper\" && request.namespace != \"{{ .Release.Namespace }}\" && !request.namespace.startsWith(\"kube-\") && object != null && object.metadata.?labels[?\"scope.nsgate.dev/demo\"].orValue(\"?\") != \"true\" && (request.?subResource.orValue('') == '' || object.metadata.?labels[?\"scope.nsgate.dev/demo\"].orValue(\"?\") != (oldObject == null ? \"?\" : oldObject.metadata.?labels[?\"scope.nsgate.dev/demo\"].orValue(\"?\")))"
{{- end }}
{{- if not .Values.certManager.enabled }}
---
apiVersion: "admissionregistration.k8s.io/v1"
kind: "MutatingWebhookConfiguration"
metadata:
  name: "nsgate"
  labels: {{ merge (dict "app.kubernetes.io/name" "nsgate") .Values.labels | toJson }}
webhooks:
  -
    name: "selectors.nsgate.dev"
    clientConfig:
      service:
        namespace: "{{ .Release.Namespace }}"
        name: "nsgate-webhook"
        port: 8443
        path: "/mutate"
    admissionReviewVersions: ["v1", "v1beta1"]
    sideEffects: "None"
    failurePolicy: "Ignore"
    timeoutSeconds: 5
    rules:
      -
        apiGroups: ["apps"]
        apiVersions: ["*"]
        resources: ["daemonsets", "deployments", "replicasets", "statefulsets"]
        operations: ["CREATE", "UPDATE"]
        scope: "Namespaced"
    namespaceSelector:
      matchExpressions:
        -
          "key": "kubernetes.io/metadata.name"
          operator: "NotIn"
          values: ["kube-system", "{{ .Release.Namespace }}"]
    matchConditions:
      -
        name: "selects-tag"
        expression: "object.spec.?selector.?matchLabels.orValue({}).exists(k, k.startsWith(\"scope.nsgate.dev/\") && (oldObject == null || !(k in oldObject.spec.?selector.?matchLabels.orValue({}))))"
  -
    name: "outside-1.demo.nsgate.dev"
    clientConfig:
      service:
        namespace: "{{ .Release.Namespace }}"
        name: "nsgate-webhook"
        port: 8443
        path: "/mutate/demo/outside"
    admissionReviewVersions: ["v1", "v1beta1"]
    sideEffects: "None"
    failurePolicy: "Ignore"
    timeoutSeconds: 5
    rules:
      -
        apiGroups: [""]
        apiVersions: ["*"]
        resources: ["configmaps", "configmaps/status"]
        operations: ["CREATE", "UPDATE"]
        scope: "Namespaced"
      -
        apiGroups: ["apps"]
        apiVersions: ["*"]
        resources: ["deployments", "deployments/status"]
        operations: ["CREATE", "UPDATE"]
        scope: "Namespaced"
    namespaceSelector:
      matchExpressions:
        -
          "key": "nsgate.dev/demo"
          operator: "NotIn"
          values: ["true"]
    reinvocationPolicy: "IfNeeded"
    objectSelector:
      matchLabels:
        scope.nsgate.dev/demo: "true"
    matchConditions:
      -
        name: "wrong-tag"
        expression: "request.userInfo.username != \"system:serviceaccount:{{ .Release.Namespace }}:nsgate-keeper\" && object != null && (object.metadata.?labels[?\"scope.nsgate.dev/demo\"].orValue(\"?\") == \"true\" && (oldObject == null ? \"?\" : oldObject.metadata.?labels[?\"scope.nsgate.dev/demo\"].orValue(\"?\")) != \"true\")"
  -
    name: "outside-by-name.demo.nsgate.dev"
    clientConfig:
      service:
        namespace: "{{ .Release.Namespace }}"
        name: "nsgate-webhook"
        port: 8443
        path: "/mutate/demo/outside"
    admissionReviewVersions: ["v1", "v1beta1"]
    sideEffects: "None"
    failurePolicy: "Ignore"
    timeoutSeconds: 5
    rules:
      -
        apiGroups: [""]
        apiVersions: ["*"]
        resources: ["configmaps", "configmaps/status"]
        operations: ["CREATE", "UPDATE"]
        scope: "Namespaced"
      -
        apiGroups: ["apps"]
        apiVersions: ["*"]
        resources: ["deployments", "deployments/status"]
        operations: ["CREATE", "UPDATE"]
        scope: "Namespaced"
    namespaceSelector:
      matchExpressions:
        -
          "key": "nsgate.dev/demo"
          operator: "In"
          values: ["true"]
    reinvocationPolicy: "IfNeeded"
    objectSelector:
      matchLabels:
        scope.nsgate.dev/demo: "true"
    matchConditions:
      -
        name: "wrong-tag"
        expression: "!(request.namespace != \"{{ .Release.Namespace }}\" && !request.namespace.startsWith(\"kube-\")) && request.userInfo.username != \"system:serviceaccount:{{ .Release.Namespace }}:nsgate-keeper\" && object != null && (object.metadata.?labels[?\"scope.nsgate.dev/demo\"].orValue(\"?\") == \"true\" && (oldObject == null ? \"?\" : oldObject.metadata.?labels[?\"scope.nsgate.dev/demo\"].orValue(\"?\")) != \"true\")"
  -
    name: "inside.demo.nsgate.dev"
    clientConfig:
      service:
        namespace: "{{ .Release.Namespace }}"
        name: "nsgate-webhook"
        port: 8443
        path: "/mutate/demo/inside"
    admissionReviewVersions: ["v1", "v1beta1"]
    sideEffects: "None"
    failurePolicy: "Ignore"
    timeoutSeconds: 5
    rules:
      -
        apiGroups: [""]
        apiVersions: ["*"]
        resources: ["configmaps", "configmaps/status"]
        operations: ["CREATE", "UPDATE"]
        scope: "Namespaced"
      -
        apiGroups: ["apps"]
        apiVersions: ["*"]
        resources: ["deployments", "deployments/status"]
        operations: ["CREATE", "UPDATE"]
        scope: "Namespaced"
    namespaceSelector:
      matchExpressions:
        -
          "key": "nsgate.dev/demo"
          operator: "In"
          values: ["true"]
        -
          "key": "kubernetes.io/metadata.name"
          operator: "NotIn"
          values: ["{{ .Release.Namespace }}"]
    reinvocationPolicy: "IfNeeded"
    objectSelector:
      matchExpressions:
        -
          "key": "scope.nsgate.dev/demo"
          operator: "NotIn"
          values: ["true"]
    matchConditions:
      -
        name: "wrong-tag"
        expression: "request.userInfo.username != \"system:serviceaccount:{{ .Release.Namespace }}:nsgate-keeper\" && request.namespace != \"{{ .Release.Namespace }}\" && !request.namespace.startsWith(\"kube-\") && object != null && object.metadata.?labels[?\"scope.nsgate.dev/demo\"].orValue(\"?\") != \"true\" && (request.?subResource.orValue('') == '' || object.metadata.?labels[?\"scope.nsgate.dev/demo\"].orValue(\"?\") != (oldObject == null ? \"?\" : oldObject.metadata.?labels[?\"scope.nsgate.dev/demo\"].orValue(\"?\")))"
{{- end }}
{{- if .Values.certManager.enabled }}
---
apiVersion: "admissionregistration.k8s.io/v1"
kind: "ValidatingWebhookConfiguration"
metadata:
  name: "nsgate"
  labels: {{ merge (dict "app.kubernetes.io/name" "nsgate") .Values.labels | toJson }}
  annotations:
    cert-manager.io/inject-ca-from: "{{ .Release.Namespace }}/nsgate-ca"
webhooks:
  -
    name: "config.nsgate.dev"
    clientConfig:
      service:
        namespace: "{{ .Release.Namespace }}"
        name: "nsgate-webhook"
        port: 8443
        path: "/validate"
    admissionReviewVersions: ["v1", "v1beta1"]
    sideEffects: "None"
    failurePolicy: "Ignore"
    timeoutSeconds: 5
    rules:
      -
        apiGroups: [""]
        apiVersions: ["*"]
        resources: ["configmaps"]
        operations: ["CREATE", "UPDATE"]
        scope: "Namespaced"
    namespaceSelector:
      matchLabels:
        kubernetes.io/metadata.name: "{{ .Release.Namespace }}"
    matchConditions:
      -
        name: "ours"
        expression: "object.metadata.name == \"nsgate\""
  -
    name: "outside-1.demo.nsgate.dev"
    clientConfig:
      service:
        namespace: "{{ .Release.Namespace }}"
        name: "nsgate-webhook"
        port: 8443
        path: "/validate/demo/outside"
    admissionReviewVersions: ["v1", "v1beta1"]
    sideEffects: "None"
    failurePolicy: "Ignore"
    timeoutSeconds: 5
    rules:
      -
        apiGroups: [""]
        apiVersions: ["*"]
        resources: ["configmaps", "configmaps/status"]
        operations: ["CREATE", "UPDATE"]
        scope: "Namespaced"
      -
        apiGroups: ["apps"]
        apiVersions: ["*"]
        resources: ["deployments", "deployments/status"]
        operations: ["CREATE", "UPDATE"]
        scope: "Namespaced"
    namespaceSelector:
      matchExpressions:
        -
          "key": "nsgate.dev/demo"
          operator: "NotIn"
          values: ["true"]
    objectSelector:
      matchLabels:
        scope.nsgate.dev/demo: "true"
    matchConditions:
      -
        name: "wrong-tag"
        expression: "request.userInfo.username != \"system:serviceaccount:{{ .Release.Namespace }}:nsgate-keeper\" && object != null && (object.metadata.?labels[?\"scope.nsgate.dev/demo\"].orValue(\"?\") == \"true\" && (oldObject == null ? \"?\" : oldObject.metadata.?labels[?\"scope.nsgate.dev/demo\"].orValue(\"?\")) != \"true\")"
  -
    name: "outside-by-name.demo.nsgate.dev"
    clientConfig:
      service:
        namespace: "{{ .Release.Namespace }}"
        name: "nsgate-webhook"
        port: 8443
        path: "/validate/demo/outside"
    admissionReviewVersions: ["v1", "v1beta1"]
    sideEffects: "None"
    failurePolicy: "Ignore"
    timeoutSeconds: 5
    rules:
      -
        apiGroups: [""]
        apiVersions: ["*"]
        resources: ["configmaps", "configmaps/status"]
        operations: ["CREATE", "UPDATE"]
        scope: "Namespaced"
      -
        apiGroups: ["apps"]
        apiVersions: ["*"]
        resources: ["deployments", "deployments/status"]
        operations: ["CREATE", "UPDATE"]
        scope: "Namespaced"
    namespaceSelector:
      matchExpressions:
        -
          "key": "nsgate.dev/demo"
          operator: "In"
          values: ["true"]
    objectSelector:
      matchLabels:
        scope.nsgate.dev/demo: "true"
    matchConditions:
      -
        name: "wrong-tag"
        expression: "!(request.namespace != \"{{ .Release.Namespace }}\" && !request.namespace.startsWith(\"kube-\")) && request.userInfo.username != \"system:serviceaccount:{{ .Release.Namespace }}:nsgate-keeper\" && object != null && (object.metadata.?labels[?\"scope.nsgate.dev/demo\"].orValue(\"?\") == \"true\" && (oldObject == null ? \"?\" : oldObject.metadata.?labels[?\"scope.nsgate.dev/demo\"].orValue(\"?\")) != \"true\")"
  -
    name: "inside.demo.nsgate.dev"
    clientConfig:
      service:
        namespace: "{{ .Release.Namespace }}"
        name: "nsgate-webhook"
        port: 8443
        path: "/validate/demo/inside"
    admissionReviewVersions: ["v1", "v1beta1"]
    sideEffects: "None"
    failurePolicy: "Ignore"
    timeoutSeconds: 5
    rules:
      -
        apiGroups: [""]
        apiVersions: ["*"]
        resources: ["configmaps", "configmaps/status"]
        operations: ["CREATE", "UPDATE"]
        scope: "Namespaced"
      -
        apiGroups: ["apps"]
        apiVersions: ["*"]
        resources: ["deployments", "deployments/status"]
        operations: ["CREATE", "UPDATE"]
        scope: "Namespaced"
    namespaceSelector:
      matchExpressions:
        -
          "key": "nsgate.dev/demo"
          operator: "In"
          values: ["true"]
        -
          "key": "kubernetes.io/metadata.name"
          operator: "NotIn"
          values: ["{{ .Release.Namespace }}"]
    objectSelector:
      matchExpressions:
        -
          "key": "scope.nsgate.dev/demo"
          operator: "NotIn"
          values: ["true"]
    matchConditions:
      -
        name: "wrong-tag"
        expression: "request.userInfo.username != \"system:serviceaccount:{{ .Release.Namespace }}:nsgate-keeper\" && request.namespace != \"{{ .Release.Namespace }}\" && !request.namespace.startsWith(\"kube-\") && object != null && object.metadata.?labels[?\"scope.nsgate.dev/demo\"].orValue(\"?\") != \"true\" && object.metadata.?labels[?\"scope.nsgate.dev/demo\"].orValue(\"?\") != (oldObject == null ? \"?\" : oldObject.metadata.?labels[?\"scope.nsgate.dev/demo\"].orValue(\"?\"))"
{{- end }}
{{- if not .Values.certManager.enabled }}
---
apiVersion: "admissionregistration.k8s.io/v1"
kind: "ValidatingWebhookConfiguration"
metadata:
  name: "nsgate"
  labels: {{ merge (dict "app.kubernetes.io/name" "nsgate") .Values.labels | toJson }}
webhooks:
  -
    name: "config.nsgate.dev"
    clientConfig:
      service:
        namespace: "{{ .Release.Namespace }}"
        name: "nsgate-webhook"
        port: 8443
        path: "/validate"
    admissionReviewVersions: ["v1", "v1beta1"]
    sideEffects: "None"
    failurePolicy: "Ignore"
    timeoutSeconds: 5
    rules:
      -
        apiGroups: [""]
        apiVersions: ["*"]
        resources: ["configmaps"]
        operations: ["CREATE", "UPDATE"]
        scope: "Namespaced"
    namespaceSelector:
      matchLabels:
        kubernetes.io/metadata.name: "{{ .Release.Namespace }}"
    matchConditions:
      -
        name: "ours"
        expression: "object.metadata.name == \"nsgate\""
  -
    name: "outside-1.demo.nsgate.dev"
    clientConfig:
      service:
        namespace: "{{ .Release.Namespace }}"
        name: "nsgate-webhook"
        port: 8443
        path: "/validate/demo/outside"
    admissionReviewVersions: ["v1", "v1beta1"]
    sideEffects: "None"
    failurePolicy: "Ignore"
    timeoutSeconds: 5
    rules:
      -
        apiGroups: [""]
        apiVersions: ["*"]
        resources: ["configmaps", "configmaps/status"]
        operations: ["CREATE", "UPDATE"]
        scope: "Namespaced"
      -
        apiGroups: ["apps"]
        apiVersions: ["*"]
        resources: ["deployments", "deployments/status"]
        operations: ["CREATE", "UPDATE"]
        scope: "Namespaced"
    namespaceSelector:
      matchExpressions:
        -
          "key": "nsgate.dev/demo"
          operator: "NotIn"
          values: ["true"]
    objectSelector:
      matchLabels:
        scope.nsgate.dev/demo: "true"
    matchConditions:
      -
        name: "wrong-tag"
        expression: "request.userInfo.username != \"system:serviceaccount:{{ .Release.Namespace }}:nsgate-keeper\" && object != null && (object.metadata.?labels[?\"scope.nsgate.dev/demo\"].orValue(\"?\") == \"true\" && (oldObject == null ? \"?\" : oldObject.metadata.?labels[?\"scope.nsgate.dev/demo\"].orValue(\"?\")) != \"true\")"
  -
    name: "outside-by-name.demo.nsgate.dev"
    clientConfig:
      service:
        namespace: "{{ .Release.Namespace }}"
        name: "nsgate-webhook"
        port: 8443
        path: "/validate/demo/outside"
    admissionReviewVersions: ["v1", "v1beta1"]
    sideEffects: "None"
    failurePolicy: "Ignore"
    timeoutSeconds: 5
    rules:
      -
        apiGroups: [""]
        apiVersions: ["*"]
        resources: ["configmaps", "configmaps/status"]
        operations: ["CREATE", "UPDATE"]
        scope: "Namespaced"
      -
        apiGroups: ["apps"]
        apiVersions: ["*"]
        resources: ["deployments", "deployments/status"]
        operations: ["CREATE", "UPDATE"]
        scope: "Namespaced"
    namespaceSelector:
      matchExpressions:
        -
          "key": "nsgate.dev/demo"
          operator: "In"
          values: ["true"]
    objectSelector:
      matchLabels:
        scope.nsgate.dev/demo: "true"
    matchConditions:
      -
        name: "wrong-tag"
        expression: "!(request.namespace != \"{{ .Release.Namespace }}\" && !request.namespace.startsWith(\"kube-\")) && request.userInfo.username != \"system:serviceaccount:{{ .Release.Namespace }}:nsgate-keeper\" && object != null && (object.metadata.?labels[?\"scope.nsgate.dev/demo\"].orValue(\"?\") == \"true\" && (oldObject == null ? \"?\" : oldObject.metadata.?labels[?\"scope.nsgate.dev/demo\"].orValue(\"?\")) != \"true\")"
  -
    name: "inside.demo.nsgate.dev"
    clientConfig:
      service:
        namespace: "{{ .Release.Namespace }}"
        name: "nsgate-webhook"
        port: 8443
        path: "/validate/demo/inside"
    admissionReviewVersions: ["v1", "v1beta1"]
    sideEffects: "None"
    failurePolicy: "Ignore"
    timeoutSeconds: 5
    rules:
      -
        apiGroups: [""]
        apiVersions: ["*"]
        resources: ["configmaps", "configmaps/status"]
        operations: ["CREATE", "UPDATE"]
        scope: "Namespaced"
      -
        apiGroups: ["apps"]
        apiVersions: ["*"]
        resources: ["deployments", "deployments/status"]
        operations: ["CREATE", "UPDATE"]
        scope: "Namespaced"
    namespaceSelector:
      matchExpressions:
        -
          "key": "nsgate.dev/demo"
          operator: "In"
          values: ["true"]
        -
          "key": "kubernetes.io/metadata.name"
          operator: "NotIn"
          values: ["{{ .Release.Namespace }}"]
    objectSelector:
      matchExpressions:
        -
          "key": "scope.nsgate.dev/demo"
          operator: "NotIn"
          values: ["true"]
    matchConditions:
      -
        name: "wrong-tag"
        expression: "request.userInfo.username != \"system:serviceaccount:{{ .Release.Namespace }}:nsgate-keeper\" && request.namespace != \"{{ .Release.Namespace }}\" && !request.namespace.startsWith(\"kube-\") && object != null && object.metadata.?labels[?\"scope.nsgate.dev/demo\"].orValue(\"?\") != \"true\" && object.metadata.?labels[?\"scope.nsgate.dev/demo\"].orValue(\"?\") != (oldObject == null ? \"?\" : oldObject.metadata.?labels[?\"scope.nsgate.dev/demo\"].orValue(\"?\"))"
{{- end }}
