{{- if .Values.driver.enabled }}
{{- $component := dict "root" $ "name" "controller" }}
{{ include "platter.serviceAccount" $component }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "platter.clusterMetadata" $component | nindent 2 }}
rules:
  # The driver marks its disks with the UID of kube-system.
  - apiGroups: [""]
    resources: [namespaces]
    resourceNames: [kube-system]
    verbs: [get]
  # The driver patches a node to remove the start-up taint.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch, patch]
  - apiGroups: [""]
    resources: [persistentvolumes]
    verbs: [get, list, watch, create, patch, delete]
  # The provisioner updates a claim to have its pod scheduled again, and to protect a clone's source.
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [get, list, watch, update]
  - apiGroups: [""]
    resources: [persistentvolumeclaims/status]
    verbs: [patch]
  # A new replica's disk starts at the size to which its peers have grown, unless the namespace limits storage.
  - apiGroups: [apps]
    resources: [statefulsets]
    verbs: [get]
  - apiGroups: [""]
    resources: [resourcequotas, limitranges]
    verbs: [list]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
  - apiGroups: [storage.k8s.io]
    resources: [csinodes, storageclasses, volumeattributesclasses]
    verbs: [get, list, watch]
  # The driver copies a class's allowed-zones into its allowedTopologies, where the scheduler reads them.
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses]
    verbs: [patch]
  - apiGroups: [storage.k8s.io]
    resources: [volumeattachments]
    verbs: [get, list, watch, patch]
  - apiGroups: [storage.k8s.io]
    resources: [volumeattachments/status]
    verbs: [patch]
  # The provisioner protects a snapshot with a finalizer while it restores from it.
  - apiGroups: [snapshot.storage.k8s.io]
    resources: [volumesnapshots]
    verbs: [get, list, watch, update]
  - apiGroups: [snapshot.storage.k8s.io]
    resources: [volumesnapshotcontents]
    verbs: [get{{ if .Values.sidecars.snapshotter.enabled }}, list, watch, patch{{ end }}]
  {{- if .Values.sidecars.snapshotter.enabled }}
  - apiGroups: [snapshot.storage.k8s.io]
    resources: [volumesnapshotcontents/status]
    verbs: [update, patch]
  - apiGroups: [snapshot.storage.k8s.io]
    resources: [volumesnapshotclasses]
    verbs: [get, list, watch]
  - apiGroups: [groupsnapshot.storage.k8s.io]
    resources: [volumegroupsnapshotcontents]
    verbs: [get, list, watch, patch]
  - apiGroups: [groupsnapshot.storage.k8s.io]
    resources: [volumegroupsnapshotcontents/status]
    verbs: [update, patch]
  - apiGroups: [groupsnapshot.storage.k8s.io]
    resources: [volumegroupsnapshotclasses]
    verbs: [list, watch]
  {{- end }}
---
{{ include "platter.binding" (merge (dict "kind" "ClusterRole") $component) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "platter.metadata" $component | nindent 2 }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, update]
  {{- if .Values.driver.capacityTracking }}
  - apiGroups: [storage.k8s.io]
    resources: [csistoragecapacities]
    verbs: [get, list, watch, create, update, patch, delete]
  # The provisioner follows its pod's owners to the Deployment, which then owns the capacities.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get]
  - apiGroups: [apps]
    resources: [replicasets]
    verbs: [get]
  {{- end }}
---
{{ include "platter.binding" (merge (dict "kind" "Role") $component) }}
{{- end }}
