apiVersion: platter-csi.github.io/v1alpha1
kind: VolumeMove
metadata: {name: stored}
spec:
  claims: [data-db-0]
  toZone: us-central1-b
  toClass: regional
  ownersPaused: true
  outcome: Abort
  discardWrites: true
status:
  observedGeneration: 3
  phase: Reverting
  phaseSince: "2027-01-01T00:00:00Z"
  reason: Waiting
  message: pod db-0 on node b1 has yet to stop
  replica: {pod: db-0, workload: StatefulSet/db, ready: true}
  volumes:
    - claim:
        name: data-db-0
        uid: 6f1c
        labels: {app: db}
        annotations: {backup: nightly}
        ownerReferences: [{apiVersion: apps/v1, kind: StatefulSet, name: db, uid: 90ab, controller: true, blockOwnerDeletion: true}]
        accessModes: [ReadWriteOnce]
        requestBytes: 21474836480
        limitBytes: 42949672960
        attributesClass: gold
      reclaimPolicy: Delete
      source: {volume: pvc-6f1c, disk: projects/prod/zones/us-central1-a/disks/pvc-6f1c, zones: [us-central1-a], class: balanced, type: pd-balanced}
      sourceDiskUID: "18446744073709551615"
      target: {volume: pvc-77d0, disk: projects/prod/regions/us-central1/disks/pvc-77d0, zones: [us-central1-a, us-central1-b], class: regional, type: pd-ssd}
      snapshots: [pvc-77d0-warm]
