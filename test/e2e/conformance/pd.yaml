# What Platter claims to the suite for a persistent disk with the default filesystem, ext4.
# hyperdisk.yaml has the rest. The format is driverDefinition, in Kubernetes's test/e2e/storage/external.
StorageClass: {FromExistingClassName: pd}
SnapshotClass: {FromName: true}
DriverInfo:
  Name: pd.csi.storage.gke.io
  TestTags: ["[pd]"]
  SupportedFsType: {"": {}, ext2: {}, ext3: {}, ext4: {}, xfs: {}}
  SupportedMountOption: {noatime: {}, discard: {}}
  SupportedSizeRange: {Min: 1Gi, Max: 64Ti}
  MaxFileSize: 104857600
  # A node reports its zone, and each disk type that it takes.
  TopologyKeys: [topology.gke.io/zone, disk-type.gke.io/pd-balanced]
  NumAllowedTopologies: 1
  Capabilities:
    persistence: true
    block: true
    fsGroup: true
    exec: true
    multipods: true
    topology: true
    snapshotDataSource: true
    pvcDataSource: true
    controllerExpansion: true
    nodeExpansion: true
    offlineExpansion: true
    onlineExpansion: true
    readWriteOncePod: true
    multiplePVsSameID: true
    capReadOnlyMany: true
    capacity: true
    volumeLimits: true
  StressTestOptions: {NumPods: 10, NumRestarts: 3}
  # Compute Engine takes six snapshots of a disk in an hour.
  VolumeSnapshotStressTestOptions: {NumPods: 5, NumSnapshots: 4}
