# None of these is the default class. To make one the default:
#   kubectl annotate storageclass platter-balanced storageclass.kubernetes.io/is-default-class=true
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: platter-balanced
provisioner: pd.csi.storage.gke.io
volumeBindingMode: WaitForFirstConsumer
allowVolumeExpansion: true
parameters:
  type: pd-balanced
---
# Kept in two zones, so that its pod can run in either. The disk outlives its PVC.
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: platter-regional
provisioner: pd.csi.storage.gke.io
volumeBindingMode: WaitForFirstConsumer
allowVolumeExpansion: true
reclaimPolicy: Retain
parameters:
  type: pd-ssd
  replication-type: regional-pd
  # Without this, the disk cannot leave a node whose zone does not answer.
  availability-class: regional-hard-failover
---
# For C4, N4 and other machines that attach only Hyperdisks.
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: platter-hyperdisk
provisioner: pd.csi.storage.gke.io
volumeBindingMode: WaitForFirstConsumer
allowVolumeExpansion: true
parameters:
  type: hyperdisk-balanced
  csi.storage.k8s.io/fstype: xfs
