{{- if .Values.driver.enabled }}
{{- $component := dict "root" $ "name" "node" }}
{{ include "platter.serviceAccount" $component }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "platter.clusterMetadata" $component | nindent 2 }}
rules:
  # A node's labels give its disk types and can override its attach limit.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get]
  # Some machines take fewer Hyperdisks than other disks, so their attach limit depends on what the classes make.
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses]
    verbs: [list]
  # A volume's metrics carry the name of its PVC, which the PV gives.
  - apiGroups: [""]
    resources: [persistentvolumes]
    verbs: [get]
---
{{ include "platter.binding" (merge (dict "kind" "ClusterRole") $component) }}
{{- end }}
