# What kubectl platter doctor, disks and drain-check need. Bind it with a ClusterRoleBinding.
# Of ConfigMaps they list only those that resize --update-template writes.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: platter-reader
rules:
  - apiGroups: [""]
    resources: [namespaces, nodes, pods, persistentvolumes, persistentvolumeclaims, events, configmaps]
    verbs: [list]
  - apiGroups: [storage.k8s.io]
    resources: [csidrivers, csinodes, storageclasses, volumeattachments, volumeattributesclasses]
    verbs: [list]
  - apiGroups: [snapshot.storage.k8s.io, groupsnapshot.storage.k8s.io, platter-csi.github.io]
    resources: ["*"]
    verbs: [list]
  - {apiGroups: [apps], resources: [statefulsets, deployments], verbs: [list]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list]}
  # To see how full volumes are. Give this only to administrators: nodes/proxy also reaches
  # the kubelet's API for running commands in pods. Others pass --skip usage.
  - {apiGroups: [""], resources: [nodes/proxy, pods/log], verbs: [get]}
