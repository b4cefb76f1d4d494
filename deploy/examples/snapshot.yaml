# Snapshots the first PVC of statefulset.yaml and restores it into a larger one.
# Needs the snapshot CRDs and controller (docs/reference/installation.md).
apiVersion: snapshot.storage.k8s.io/v1
kind: VolumeSnapshotClass
metadata:
  name: platter
driver: pd.csi.storage.gke.io
deletionPolicy: Delete
---
apiVersion: snapshot.storage.k8s.io/v1
kind: VolumeSnapshot
metadata:
  name: journal-0
spec:
  volumeSnapshotClassName: platter
  source:
    persistentVolumeClaimName: data-journal-0
---
# Stays Pending until a pod uses it.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: restored
spec:
  storageClassName: platter-balanced
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 20Gi}
  dataSource: {apiGroup: snapshot.storage.k8s.io, kind: VolumeSnapshot, name: journal-0}
