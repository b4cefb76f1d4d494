apiVersion: v2
name: platter
description: A CSI driver for Google Compute Engine persistent disks, and a controller that grows, backs up and recovers their PVCs.
type: application
version: 0.1.0
kubeVersion: ">=1.31.0-0"
keywords: [csi, storage, gce, persistent-disk, hyperdisk]
