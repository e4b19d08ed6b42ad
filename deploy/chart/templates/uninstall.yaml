---
apiVersion: "v1"
kind: "ServiceAccount"
metadata:
  name: "nsgate-uninstall"
  namespace: "{{ .Release.Namespace }}"
  labels: {{ merge (dict "app.kubernetes.io/name" "nsgate-uninstall") .Values.labels | toJson }}
  annotations:
    helm.sh/hook: "pre-delete"
    helm.sh/hook-weight: "0"
    helm.sh/hook-delete-policy: "before-hook-creation,hook-succeeded"
---
apiVersion: "rbac.authorization.k8s.io/v1"
kind: "ClusterRole"
metadata:
  name: "nsgate-uninstall"
  labels: {{ merge (dict "app.kubernetes.io/name" "nsgate-uninstall") .Values.labels | toJson }}
  annotations:
    helm.sh/hook: "pre-delete"
    helm.sh/hook-weight: "0"
    helm.sh/hook-delete-policy: "before-hook-creation,hook-succeeded"
rules:
  -
    apiGroups: ["admissionregistration.k8s.io"]
    resources: ["mutatingadmissionpolicies", "mutatingadmissionpolicybindings", "mutatingwebhookconfigurations", "validatingwebhookconfigurations"]
    verbs: ["get", "list", "delete"]
  -
    apiGroups: ["rbac.authorization.k8s.io"]
    resources: ["clusterrolebindings", "rolebindings"]
    verbs: ["get", "list", "delete"]
  -
    apiGroups: [""]
    resources: ["configmaps"]
    verbs: ["list", "patch"]
  -
    apiGroups: ["apps"]
    resources: ["deployments"]
    verbs: ["list", "patch"]
  -
    apiGroups: ["rbac.authorization.k8s.io"]
    resources: ["rolebindings"]
    verbs: ["list", "patch"]
  -
    apiGroups: ["apps"]
    resources: ["deployments"]
    verbs: ["list"]
  -
    apiGroups: ["cert-manager.io"]
    resources: ["certificates"]
    verbs: ["list"]
  -
    apiGroups: [""]
    resources: ["configmaps"]
    resourceNames: ["nsgate-ca"]
    verbs: ["list", "delete"]
---
apiVersion: "rbac.authorization.k8s.io/v1"
kind: "ClusterRoleBinding"
metadata:
  name: "nsgate-uninstall"
  labels: {{ merge (dict "app.kubernetes.io/name" "nsgate-uninstall") .Values.labels | toJson }}
  annotations:
    helm.sh/hook: "pre-delete"
    helm.sh/hook-weight: "0"
    helm.sh/hook-delete-policy: "before-hook-creation,hook-succeeded"
roleRef:
  apiGroup: "rbac.authorization.k8s.io"
  kind: "ClusterRole"
  name: "nsgate-uninstall"
subjects:
  -
    kind: "ServiceAccount"
    name: "nsgate-uninstall"
    namespace: "{{ .Release.Namespace }}"
---
apiVersion: "rbac.authorization.k8s.io/v1"
kind: "Role"
metadata:
  name: "nsgate-uninstall"
  namespace: "{{ .Release.Namespace }}"
  labels: {{ merge (dict "app.kubernetes.io/name" "nsgate-uninstall") .Values.labels | toJson }}
  annotations:
    helm.sh/hook: "pre-delete"
    helm.sh/hook-weight: "0"
    helm.sh/hook-delete-policy: "before-hook-creation,hook-succeeded"
rules:
  -
    apiGroups: [""]
    resources: ["configmaps"]
    verbs: ["get", "list", "delete"]
  -
    apiGroups: ["coordination.k8s.io"]
    resources: ["leases"]
    verbs: ["get", "list", "delete"]
  -
    apiGroups: [""]
    resources: ["secrets"]
    resourceNames: ["nsgate-ca", "nsgate-ca-key", "nsgate-tls"]
    verbs: ["get", "delete"]
  -
    apiGroups: ["cert-manager.io"]
    resources: ["certificates"]
    resourceNames: ["nsgate-ca", "nsgate-tls"]
    verbs: ["delete"]
  -
    apiGroups: ["apps"]
    resources: ["deployments"]
    resourceNames: ["nsgate-controller", "nsgate-keeper", "nsgate-webhook"]
    verbs: ["delete"]
---
apiVersion: "rbac.authorization.k8s.io/v1"
kind: "RoleBinding"
metadata:
  name: "nsgate-uninstall"
  namespace: "{{ .Release.Namespace }}"
  labels: {{ merge (dict "app.kubernetes.io/name" "nsgate-uninstall") .Values.labels | toJson }}
  annotations:
    helm.sh/hook: "pre-delete"
    helm.sh/hook-weight: "0"
    helm.sh/hook-delete-policy: "before-hook-creation,hook-succeeded"
roleRef:
  apiGroup: "rbac.authorization.k8s.io"
  kind: "Role"
  name: "nsgate-uninstall"
subjects:
  -
    kind: "ServiceAccount"
    name: "nsgate-uninstall"
    namespace: "{{ .Release.Namespace }}"
---
apiVersion: "batch/v1"
kind: "Job"
metadata:
  name: "nsgate-uninstall"
  namespace: "{{ .Release.Namespace }}"
  labels: {{ merge (dict "app.kubernetes.io/name" "nsgate-uninstall") .Values.labels | toJson }}
  annotations:
    helm.sh/hook: "pre-delete"
    helm.sh/hook-weight: "1"
    helm.sh/hook-delete-policy: "before-hook-creation,hook-succeeded"
spec:
  backoffLimit: 3
  template:
    metadata:
      labels: {{ merge (dict "app.kubernetes.io/name" "nsgate-uninstall") .Values.labels | toJson }}
    spec:
      serviceAccountName: "nsgate-uninstall"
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
          name: "uninstall"
          image: {{ toJson .Values.image }}
{{- if .Values.imagePullPolicy }}
          imagePullPolicy: {{ toJson .Values.imagePullPolicy }}
{{- end }}
          args: ["uninstall", "--yes", "--leave-manifests", "--namespace={{ .Release.Namespace }}"]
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
      restartPolicy: "Never"
