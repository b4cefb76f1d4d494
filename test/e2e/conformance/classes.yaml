# The suite copies these for each spec.
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: pd}
provisioner: pd.csi.storage.gke.io
volumeBindingMode: WaitForFirstConsumer
parameters: {type: pd-balanced}
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: hyperdisk}
provisioner: pd.csi.storage.gke.io
# The stress spec modifies PVCs that have no pod. Sharing a disk takes a zone with two nodes.
volumeBindingMode: Immediate
allowedTopologies:
  - matchLabelExpressions: [{key: topology.gke.io/zone, values: [us-central1-a]}]
parameters: {type: hyperdisk-balanced, csi.storage.k8s.io/fstype: xfs}
---
apiVersion: storage.k8s.io/v1
kind: VolumeAttributesClass
metadata: {name: faster}
driverName: pd.csi.storage.gke.io
parameters: {iops: "4000", throughput: 200Mi}
