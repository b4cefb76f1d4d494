{{- if .Values.recovery.enabled }}
{{- $component := dict "root" $ "name" "recovery" }}
{{- $values := .Values.recovery }}
{{ include "platter.serviceAccount" $component }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "platter.clusterMetadata" $component | nindent 2 }}
rules:
  # A move is patched only for its finalizer, and deleted when its time to live is over.
  - apiGroups: [platter-csi.github.io]
    resources: [volumemoves]
    verbs: [get, list, watch, patch, delete]
  - apiGroups: [platter-csi.github.io]
    resources: [volumemoves/status]
    verbs: [update]
  - apiGroups: [""]
    resources: [persistentvolumes, persistentvolumeclaims]
    verbs: [get, list, watch, create, patch, delete]
  # A move evicts, which a PodDisruptionBudget can refuse. A restore deletes the pods of a whole StatefulSet.
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch{{ if $values.recreate }}, get{{ end }}, delete]
  # A node is patched also with failOver off, to remove a taint from the time when it was on.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch, patch]
  {{- if $values.failOver }}
  # A regional disk is taken from an unreachable node without a word from its kubelet or its zone.
  - apiGroups: [""]
    resources: [nodes/status]
    verbs: [patch]
  - apiGroups: [storage.k8s.io]
    resources: [volumeattachments/status]
    verbs: [patch]
  {{- end }}
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get, list, watch]
  {{- if $values.relocate }}
  # An autoscaler's events tell whether a node is coming.
  - apiGroups: [""]
    resources: [events]
    verbs: [list]
  - apiGroups: [platter-csi.github.io]
    resources: [volumemoves]
    verbs: [create]
  {{- end }}
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [resourcequotas]
    verbs: [list]
  - apiGroups: [apps]
    resources: [statefulsets, deployments]
    verbs: [list, watch]
  # Annotations are written through the status, which gives no power over the pod template.
  - apiGroups: [apps]
    resources: [statefulsets/status]
    verbs: [patch]
  - apiGroups: [storage.k8s.io]
    resources: [csinodes, storageclasses, volumeattachments]
    verbs: [list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [volumeattributesclasses]
    verbs: [list]
  - apiGroups: [platter-csi.github.io]
    resources: [snapshotschedules]
    verbs: [list, watch]
  - apiGroups: [platter-csi.github.io]
    resources: [snapshotschedules/status]
    verbs: [update]
  - apiGroups: [snapshot.storage.k8s.io, groupsnapshot.storage.k8s.io]
    resources: [volumesnapshots, volumegroupsnapshots]
    verbs: [get, list, watch, create, patch, delete]
  # A backup's content is patched so that it outlives its namespace, and deleted when it expires.
  - apiGroups: [snapshot.storage.k8s.io, groupsnapshot.storage.k8s.io]
    resources: [volumesnapshotcontents, volumegroupsnapshotcontents]
    verbs: [get, list, watch, patch, delete]
  - apiGroups: [snapshot.storage.k8s.io, groupsnapshot.storage.k8s.io, storage.k8s.io]
    resources: [volumesnapshotclasses, volumegroupsnapshotclasses, csidrivers]
    verbs: [list, watch]
  # This account has rights only in a namespace in which --update-template has bound the role of the same name.
  - apiGroups: [""]
    resources: [serviceaccounts]
    resourceNames: [platter-template-update]
    verbs: [impersonate]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [rolebindings]
    verbs: [list, watch]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create, patch]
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
  # The election is announced with the older kind of event.
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
{{ include "platter.binding" (merge (dict "kind" "Role") $component) }}
---
# kubectl platter binds this for the seconds in which it replaces a StatefulSet, so that the controller can complete
# that. The API server lets only a user who has all of these rights bind it. The plugin knows it by this name.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: platter-template-update
  labels:
    {{- include "platter.labels" $component | nindent 4 }}
rules:
  - apiGroups: [apps]
    resources: [statefulsets]
    verbs: [create]
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, delete]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [rolebindings]
    verbs: [delete]
  # The account does not use this. It is here so that the user must be allowed to act as the account.
  - apiGroups: [""]
    resources: [serviceaccounts]
    resourceNames: [platter-template-update]
    verbs: [impersonate]
---
# Bind this in a namespace to let someone move its claims. It leaves out the status, which holds the journal.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "platter.clusterMetadata" (dict "root" $ "name" "mover") | nindent 2 }}
rules:
  - apiGroups: [platter-csi.github.io]
    resources: [volumemoves]
    verbs: [get, list, watch, create, update, patch, delete]
---
# Bind this in a namespace, together with the built-in role edit, to let someone take, schedule and delete its backups.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "platter.clusterMetadata" (dict "root" $ "name" "backup") | nindent 2 }}
rules:
  - apiGroups: [platter-csi.github.io]
    resources: [snapshotschedules]
    verbs: [get, list, watch, create, update, patch, delete]
  - apiGroups: [snapshot.storage.k8s.io, groupsnapshot.storage.k8s.io]
    resources: [volumesnapshots, volumegroupsnapshots]
    verbs: [get, list, watch, create, delete]
{{- end }}
