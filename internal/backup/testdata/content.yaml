# The retained content of a backup, as it is stored. Every later release must read this file; do not change it.
apiVersion: groupsnapshot.storage.k8s.io/v1
kind: VolumeGroupSnapshotContent
metadata:
  name: groupsnapcontent-0d5c
  labels:
    platter-csi.github.io/backup: nightly-20270102-0200
    platter-csi.github.io/backup-namespace: shop
    platter-csi.github.io/backup-uid: 0d5c
  annotations:
    platter-csi.github.io/backup: >-
      {"name":"nightly-20270102-0200","replica":"db-0","schedule":"nightly","keepFor":"168h0m0s","claims":[
      {"name":"data-db-0","labels":{"app":"db"},"annotations":{"team":"shop"},
      "spec":{"accessModes":["ReadWriteOnce"],"resources":{"requests":{"storage":"10Gi"}},"storageClassName":"ssd"},
      "volumeName":"pvc-1","volumeHandle":"projects/p/zones/z/disks/d1","fsType":"ext4","zones":["z"]},
      {"name":"wal-db-0","spec":{"resources":{}},"volumeName":"pvc-2","volumeHandle":"projects/p/zones/z/disks/d0"}]}
    platter-csi.github.io/backup-retention: >-
      {"namespaceUID":"77aa","retainedByClass":true,"usedBy":["staging/clone"],"expires":"2027-02-01T09:00:00Z"}
spec:
  driver: pd.csi.storage.gke.io
  deletionPolicy: Retain
  volumeGroupSnapshotRef: {namespace: shop, name: nightly-20270102-0200.db-0, uid: 0d5c}
  source:
    volumeHandles: [projects/p/zones/z/disks/d1, projects/p/zones/z/disks/d0]
status:
  readyToUse: true
  creationTime: "2027-01-02T02:00:03Z"
  volumeGroupSnapshotHandle: projects/p/zones/z/instantSnapshotGroups/g
  volumeSnapshotInfoList:
    - {volumeHandle: projects/p/zones/z/disks/d0, snapshotHandle: projects/p/global/snapshots/g-0}
    - {volumeHandle: projects/p/zones/z/disks/d1, snapshotHandle: projects/p/global/snapshots/g-1}
