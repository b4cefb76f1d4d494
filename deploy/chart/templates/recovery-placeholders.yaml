{{- if and .Values.recovery.enabled .Values.recovery.relocate }}
{{- $component := dict "root" $ "name" "recovery" }}
{{- $namespace := print .Release.Namespace "-placeholders" }}
# The only namespace in which the recovery controller may create pods. It has no secrets and admits no privileged pod.
apiVersion: v1
kind: Namespace
metadata:
  name: {{ $namespace }}
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: placeholders
  namespace: {{ $namespace }}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: placeholders
  namespace: {{ $namespace }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: placeholders}
subjects:
  - kind: ServiceAccount
    name: {{ include "platter.name" $component }}
    namespace: {{ .Release.Namespace }}
{{- end }}
