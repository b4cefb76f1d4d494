# Required. The image built from the Dockerfile, with its tag or digest.
image: ""
# Pull policy of every container.
imagePullPolicy: IfNotPresent
# Secrets to pull images with, as `[{name: NAME}]`.
imagePullSecrets: []

# The name that classes give as their provisioner. Change it only to run beside another driver.
driverName: pd.csi.storage.gke.io
# The text of a `gce.conf`, to name a project or zone other than the metadata server's.
cloudConfig: ""
# From 4 up, the driver also logs the calls that only read.
logLevel: 0

driver:
  # Install the CSI driver. Turn it off to run the recovery controller alone, beside another driver.
  enabled: true
  # Let the kubelet label a volume with a mount option instead of file by file, on nodes with SELinux.
  seLinuxMount: true
  # Publish the region's free disk quota as CSIStorageCapacity, so that the scheduler holds back pods whose disks would exceed it.
  capacityTracking: false

# StorageClasses to create, by name. Each takes `parameters`, `default`, `reclaimPolicy`, `mountOptions` and `allowedTopologies`, and binds on the first consumer. Without `allowedTopologies`, it gets those of its `allowed-zones`.
storageClasses: {}

backupClasses:
  # Create the snapshot classes that [backups](backups.md) use, if the cluster has their CRDs.
  enabled: true
  # Their [parameters](parameters.md#volumesnapshotclass). With Platter's driver, `snapshot-type` is `instant` unless it is set here.
  parameters: {}

monitoring:
  # Create a PodMonitor. Needs the Prometheus operator.
  podMonitor: false
  # Create a PrometheusRule with the [alerts](monitoring.md#alerts). Needs the Prometheus operator.
  prometheusRule: false
  # Labels by which your Prometheus selects those two.
  labels: {}
  # Create a ConfigMap with the [Grafana dashboard](monitoring.md#dashboard), labelled `grafana_dashboard: "1"`.
  dashboard: false

controller:
  # Each sidecar elects one leader among the replicas.
  replicas: 2
  # Disks are named `CLUSTERNAME-dynamic-pvc-UID`, or `pvc-UID` if this is empty.
  clusterName: kubernetes
  # The time between two sweeps for [leaked disks](volumes.md#leaked-disks). `0s` turns them off.
  sweepInterval: 5m
  # Compute Engine labels for every new disk.
  extraLabels: {}
  # Annotations of the service account, such as `iam.gke.io/gcp-service-account` for Workload Identity.
  serviceAccountAnnotations: {}
  # A Secret that holds a service account key as `cloud-sa.json`. If empty, credentials come from the metadata server.
  keySecret: ""
  # Use the node's network, where pods cannot reach the metadata server. GKE's Workload Identity does not apply there.
  hostNetwork: false
  # Its metrics port.
  httpPort: 9808
  # More [flags](#flags). Those that shape a new disk, such as `--extra-tags`, also reach `platter-recovery`.
  extraArgs: []
  # More environment variables, as in a container.
  extraEnv: []
  # Requests and limits of the driver's container.
  resources:
    requests: {cpu: 20m, memory: 64Mi}
    limits: {memory: 512Mi}
  # An existing PriorityClass. If empty, the chart creates one.
  priorityClassName: ""
  # More annotations for the pods.
  podAnnotations: {}
  # Labels that a node must have, besides being Linux.
  nodeSelector: {}
  # Tolerations, besides that of the start-up taint.
  tolerations:
    - {key: CriticalAddonsOnly, operator: Exists}
  # Affinity of the pods. They are spread over zones and nodes in any case.
  affinity: {}

recovery:
  # Install the recovery controller, which moves, restores, backs up and grows volumes.
  enabled: false
  # Give a Pending pod [a new, empty PVC](automatic-recovery.md#recreate) if its data is gone.
  recreate: false
  # [Free the pods](automatic-recovery.md#fail-over) of a node that is stopped or unreachable.
  failOver: false
  # Move the disks of a pod that is Pending only because of their zone. This creates the namespace `NAMESPACE-placeholders`.
  relocate: false
  # How long a pod must have been unschedulable before it is relocated.
  relocateAfter: 5m
  # The image of the idle pods with which `relocate` makes an autoscaler add a node.
  placeholderImage: registry.k8s.io/pause:3.10
  # The namespaces in which `recreate`, `failOver` and `relocate` may act.
  namespaces: []
  # The StorageClasses for whose PVCs they may act.
  storageClasses: []
  # `recreate` and `failOver` halt while more PVCs, or more nodes, than this have failed together.
  maxFailures: 2
  # One leads. A second takes over if the leader's node is the one that fails.
  replicas: 2
  # Annotations of the service account, such as `iam.gke.io/gcp-service-account` for Workload Identity.
  serviceAccountAnnotations: {}
  # A Secret that holds a service account key as `cloud-sa.json`. If empty, credentials come from the metadata server.
  keySecret: ""
  # Use the node's network, where pods cannot reach the metadata server. GKE's Workload Identity does not apply there.
  hostNetwork: false
  # Its metrics port.
  httpPort: 9814
  # More [flags](#flags).
  extraArgs: []
  # More environment variables, as in a container.
  extraEnv: []
  # Requests and limits. It keeps every pod and PVC in memory, so there is no limit. Request 512Mi for each 10,000 PVCs.
  resources:
    requests: {cpu: 20m, memory: 128Mi}
  # An existing PriorityClass. If empty, the chart creates one.
  priorityClassName: ""
  # More annotations for the pods.
  podAnnotations: {}
  # Labels that a node must have, besides being Linux.
  nodeSelector: {}
  # Tolerations, besides that of the start-up taint.
  tolerations:
    - {key: CriticalAddonsOnly, operator: Exists}
  # Affinity of the pods. They are spread over zones and nodes in any case.
  affinity: {}

sidecars:
  provisioner:
    # Creates and deletes volumes.
    image: registry.k8s.io/sig-storage/csi-provisioner:v6.4.1
    # Its metrics port.
    httpPort: 9810
    # More flags, which override the chart's.
    extraArgs: []
  attacher:
    # Attaches and detaches volumes.
    image: registry.k8s.io/sig-storage/csi-attacher:v4.8.1
    # Its metrics port.
    httpPort: 9811
    # More flags, which override the chart's.
    extraArgs: []
  resizer:
    # Grows volumes and applies VolumeAttributesClasses.
    image: registry.k8s.io/sig-storage/csi-resizer:v2.3.1
    # Its metrics port.
    httpPort: 9812
    # More flags, which override the chart's.
    extraArgs: []
  snapshotter:
    # Until the snapshot CRDs are installed it only logs that they are missing.
    enabled: true
    # Creates and deletes snapshots.
    image: registry.k8s.io/sig-storage/csi-snapshotter:v8.7.1
    # Its metrics port.
    httpPort: 9813
    # More flags, which override the chart's.
    extraArgs: []
  # More environment variables for every sidecar.
  extraEnv: []
  # Requests and limits of each sidecar. Their caches grow with the cluster, so there is no limit.
  resources:
    requests: {cpu: 10m, memory: 48Mi}

node:
  # The kubelet's `--root-dir`.
  kubeletDir: /var/lib/kubelet
  # Its metrics port, on the node's own network.
  httpPort: 9809
  # More [flags](#flags).
  extraArgs: []
  # More environment variables, as in a container.
  extraEnv: []
  # Requests and limits. There is no memory limit, because fsck runs in this container and needs hundreds of MiB for a disk of some TiB.
  resources:
    requests: {cpu: 10m, memory: 32Mi}
  # An existing PriorityClass. If empty, the chart creates one.
  priorityClassName: ""
  # More annotations for the pods.
  podAnnotations: {}
  # Labels that a node must have, besides being Linux.
  nodeSelector: {}
  # By default every taint is tolerated, since any pod may need a disk.
  tolerations:
    - {operator: Exists}
  # Affinity of the pods, such as to keep them off nodes outside Compute Engine.
  affinity: {}
