# A Hyperdisk whose rates can change while it is in use. Needs classes.yaml and Kubernetes 1.34.
# To change them, point the PVC's volumeAttributesClassName at another class.
apiVersion: storage.k8s.io/v1
kind: VolumeAttributesClass
metadata:
  name: platter-fast
driverName: pd.csi.storage.gke.io
parameters:
  iops: "10000"
  throughput: 500Mi
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: fast
spec:
  storageClassName: platter-hyperdisk
  volumeAttributesClassName: platter-fast
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 100Gi}
