apiVersion: v1
kind: Namespace
metadata:
  name: platter
  labels:
    # The node plugin mounts disks.
    pod-security.kubernetes.io/enforce: privileged
