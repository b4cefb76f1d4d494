# What Platter claims to the suite for a Hyperdisk with XFS. Only the specs that need one of the two run on it.
StorageClass: {FromExistingClassName: hyperdisk}
VolumeAttributesClass: {FromExistingClassName: faster}
DriverInfo:
  Name: pd.csi.storage.gke.io
  TestTags: ["[hyperdisk]"]
  SupportedFsType: {"": {}}
  SupportedSizeRange: {Min: 10Gi, Max: 64Ti}
  TopologyKeys: [topology.gke.io/zone]
  Capabilities:
    persistence: true
    block: true
    topology: true
    controllerExpansion: true
    nodeExpansion: true
    onlineExpansion: true
    # Only for raw block volumes, which the suite has no way to say.
    RWX: true
  VolumeModifyStressTestOptions: {NumPods: 10}
