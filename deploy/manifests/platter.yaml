# Rendered from deploy/chart by hack/manifests. Do not edit.
---
# Source: platter/templates/controller.yaml
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: platter-controller
  labels:
    app.kubernetes.io/name: platter
    app.kubernetes.io/instance: "platter"
    app.kubernetes.io/component: controller
value: 900000000
description: Keeps Platter's controller pods running ahead of the pods that need their disks.

---
# Source: platter/templates/node.yaml
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: platter-node
  labels:
    app.kubernetes.io/name: platter
    app.kubernetes.io/instance: "platter"
    app.kubernetes.io/component: node
value: 900001000
description: Keeps Platter's node pods running ahead of the pods that need their disks.

---
# Source: platter/templates/controller.yaml
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  namespace: "platter"
  name: platter-controller
  labels:
    app.kubernetes.io/name: platter
    app.kubernetes.io/instance: "platter"
    app.kubernetes.io/component: controller
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: platter
      app.kubernetes.io/instance: "platter"
      app.kubernetes.io/component: controller
---
# Source: platter/templates/controller-rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  namespace: "platter"
  name: platter-controller
  labels:
    app.kubernetes.io/name: platter
    app.kubernetes.io/instance: "platter"
    app.kubernetes.io/component: controller
---
# Source: platter/templates/node-rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  namespace: "platter"
  name: platter-node
  labels:
    app.kubernetes.io/name: platter
    app.kubernetes.io/instance: "platter"
    app.kubernetes.io/component: node
---
# Source: platter/templates/controller-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: platter-controller
  labels:
    app.kubernetes.io/name: platter
    app.kubernetes.io/instance: "platter"
    app.kubernetes.io/component: controller
rules:
  # The driver marks its disks with the UID of kube-system.
  - apiGroups: [""]
    resources: [namespaces]
    resourceNames: [kube-system]
    verbs: [get]
  # The driver patches a node to remove the start-up taint.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch, patch]
  - apiGroups: [""]
    resources: [persistentvolumes]
    verbs: [get, list, watch, create, patch, delete]
  # The provisioner updates a claim to have its pod scheduled again, and to protect a clone's source.
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [get, list, watch, update]
  - apiGroups: [""]
    resources: [persistentvolumeclaims/status]
    verbs: [patch]
  # A new replica's disk starts at the size to which its peers have grown, unless the namespace limits storage.
  - apiGroups: [apps]
    resources: [statefulsets]
    verbs: [get]
  - apiGroups: [""]
    resources: [resourcequotas, limitranges]
    verbs: [list]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
  - apiGroups: [storage.k8s.io]
    resources: [csinodes, storageclasses, volumeattributesclasses]
    verbs: [get, list, watch]
  # The driver copies a class's allowed-zones into its allowedTopologies, where the scheduler reads them.
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses]
    verbs: [patch]
  - apiGroups: [storage.k8s.io]
    resources: [volumeattachments]
    verbs: [get, list, watch, patch]
  - apiGroups: [storage.k8s.io]
    resources: [volumeattachments/status]
    verbs: [patch]
  # The provisioner protects a snapshot with a finalizer while it restores from it.
  - apiGroups: [snapshot.storage.k8s.io]
    resources: [volumesnapshots]
    verbs: [get, list, watch, update]
  - apiGroups: [snapshot.storage.k8s.io]
    resources: [volumesnapshotcontents]
    verbs: [get, list, watch, patch]
  - apiGroups: [snapshot.storage.k8s.io]
    resources: [volumesnapshotcontents/status]
    verbs: [update, patch]
  - apiGroups: [snapshot.storage.k8s.io]
    resources: [volumesnapshotclasses]
    verbs: [get, list, watch]
  - apiGroups: [groupsnapshot.storage.k8s.io]
    resources: [volumegroupsnapshotcontents]
    verbs: [get, list, watch, patch]
  - apiGroups: [groupsnapshot.storage.k8s.io]
    resources: [volumegroupsnapshotcontents/status]
    verbs: [update, patch]
  - apiGroups: [groupsnapshot.storage.k8s.io]
    resources: [volumegroupsnapshotclasses]
    verbs: [list, watch]
---
# Source: platter/templates/node-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: platter-node
  labels:
    app.kubernetes.io/name: platter
    app.kubernetes.io/instance: "platter"
    app.kubernetes.io/component: node
rules:
  # A node's labels give its disk types and can override its attach limit.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get]
  # Some machines take fewer Hyperdisks than other disks, so their attach limit depends on what the classes make.
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses]
    verbs: [list]
  # A volume's metrics carry the name of its PVC, which the PV gives.
  - apiGroups: [""]
    resources: [persistentvolumes]
    verbs: [get]
---
# Source: platter/templates/controller-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: platter-controller
  labels:
    app.kubernetes.io/name: platter
    app.kubernetes.io/instance: "platter"
    app.kubernetes.io/component: controller
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: platter-controller
subjects:
  - kind: ServiceAccount
    namespace: "platter"
    name: platter-controller
---
# Source: platter/templates/node-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: platter-node
  labels:
    app.kubernetes.io/name: platter
    app.kubernetes.io/instance: "platter"
    app.kubernetes.io/component: node
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: platter-node
subjects:
  - kind: ServiceAccount
    namespace: "platter"
    name: platter-node

---
# Source: platter/templates/controller-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  namespace: "platter"
  name: platter-controller
  labels:
    app.kubernetes.io/name: platter
    app.kubernetes.io/instance: "platter"
    app.kubernetes.io/component: controller
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, update]
---
# Source: platter/templates/controller-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  namespace: "platter"
  name: platter-controller
  labels:
    app.kubernetes.io/name: platter
    app.kubernetes.io/instance: "platter"
    app.kubernetes.io/component: controller
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: platter-controller
subjects:
  - kind: ServiceAccount
    namespace: "platter"
    name: platter-controller

---
# Source: platter/templates/node.yaml
apiVersion: apps/v1
kind: DaemonSet
metadata:
  namespace: "platter"
  name: platter-node
  labels:
    app.kubernetes.io/name: platter
    app.kubernetes.io/instance: "platter"
    app.kubernetes.io/component: node
spec:
  updateStrategy:
    rollingUpdate: {maxUnavailable: 10%}
  selector:
    matchLabels:
      app.kubernetes.io/name: platter
      app.kubernetes.io/instance: "platter"
      app.kubernetes.io/component: node
  template:
    metadata:
      labels:
        app.kubernetes.io/name: platter
        app.kubernetes.io/instance: "platter"
        app.kubernetes.io/component: node
      annotations:
        kubectl.kubernetes.io/default-container: platter-node
    spec:
      serviceAccountName: platter-node
      priorityClassName: platter-node
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        # The controller removes this taint, so it must be able to start where every node has it.
        - {key: pd.csi.storage.gke.io/not-ready, operator: Exists}
        - operator: Exists
      # The plugin asks the instance's own metadata server, which GKE hides from the pod network.
      hostNetwork: true
      dnsPolicy: Default
      # Time for a running mkfs or fsck to finish.
      terminationGracePeriodSeconds: 300
      containers:
        - name: platter-node
          image: "platter"
          imagePullPolicy: IfNotPresent
          command: [platter-node]
          terminationMessagePolicy: FallbackToLogsOnError
          ports:
            - {name: metrics, containerPort: 9809}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 120
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests:
              cpu: 10m
              memory: 32Mi
          args:
            - --endpoint=unix:/var/lib/kubelet/plugins/pd.csi.storage.gke.io/csi.sock
            - --driver-name=pd.csi.storage.gke.io
            - --http-endpoint=:9809
            - --v=0
            - --node-name=$(NODE_NAME)
            - --registration-dir=/var/lib/kubelet/plugins_registry
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            # Go sets memory aside for each core before the program can ask for fewer.
            - {name: GOMAXPROCS, value: "2"}
          # Ready means that the kubelet has registered the driver.
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 3
            timeoutSeconds: 5
          securityContext:
            privileged: true
            runAsUser: 0
            readOnlyRootFilesystem: true
          # The kubelet and the plugin exchange paths, so each folder keeps its own.
          volumeMounts:
            - {name: socket, mountPath: /var/lib/kubelet/plugins/pd.csi.storage.gke.io}
            - {name: registration, mountPath: /var/lib/kubelet/plugins_registry}
            - {name: staging, mountPath: /var/lib/kubelet/plugins/kubernetes.io/csi, mountPropagation: Bidirectional}
            - {name: pods, mountPath: /var/lib/kubelet/pods, mountPropagation: Bidirectional}
            - {name: dev, mountPath: /dev}
            - {name: sys, mountPath: /sys}
            # To name the process that keeps a disk from being unmounted.
            - {name: proc, mountPath: /host/proc, readOnly: true}
            # For the mount option X-mount.subdir.
            - {name: run-mount, mountPath: /run/mount}
      volumes:
        - {name: socket, hostPath: {path: /var/lib/kubelet/plugins/pd.csi.storage.gke.io, type: DirectoryOrCreate}}
        - {name: registration, hostPath: {path: /var/lib/kubelet/plugins_registry, type: Directory}}
        - {name: staging, hostPath: {path: /var/lib/kubelet/plugins/kubernetes.io/csi, type: DirectoryOrCreate}}
        - {name: pods, hostPath: {path: /var/lib/kubelet/pods, type: Directory}}
        - {name: dev, hostPath: {path: /dev, type: Directory}}
        - {name: sys, hostPath: {path: /sys, type: Directory}}
        - {name: proc, hostPath: {path: /proc, type: Directory}}
        - {name: run-mount, emptyDir: {}}
---
# Source: platter/templates/controller.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  namespace: "platter"
  name: platter-controller
  labels:
    app.kubernetes.io/name: platter
    app.kubernetes.io/instance: "platter"
    app.kubernetes.io/component: controller
spec:
  replicas: 2
  # On the host's network a new pod cannot share a node with an old one, so one goes first.
  strategy:
    rollingUpdate: {maxUnavailable: 1}
  selector:
    matchLabels:
      app.kubernetes.io/name: platter
      app.kubernetes.io/instance: "platter"
      app.kubernetes.io/component: controller
  template:
    metadata:
      labels:
        app.kubernetes.io/name: platter
        app.kubernetes.io/instance: "platter"
        app.kubernetes.io/component: controller
      annotations:
        kubectl.kubernetes.io/default-container: platter-controller
    spec:
      serviceAccountName: platter-controller
      priorityClassName: platter-controller
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        # The controller removes this taint, so it must be able to start where every node has it.
        - {key: pd.csi.storage.gke.io/not-ready, operator: Exists}
        - key: CriticalAddonsOnly
          operator: Exists
        # If every replica was in a zone that is lost, no disk can leave it until one is replaced. The default is 5 minutes.
        - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 5}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
          - podAffinityTerm:
              labelSelector:
                matchLabels:
                  app.kubernetes.io/component: controller
                  app.kubernetes.io/instance: platter
                  app.kubernetes.io/name: platter
              topologyKey: topology.kubernetes.io/zone
            weight: 100
      topologySpreadConstraints:
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: platter
              app.kubernetes.io/instance: "platter"
              app.kubernetes.io/component: controller
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: platter
              app.kubernetes.io/instance: "platter"
              app.kubernetes.io/component: controller
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      hostNetwork: false
      # Disks must not wait for the cluster's DNS, and the driver names no Service.
      dnsPolicy: Default
      terminationGracePeriodSeconds: 60
      containers:
        - name: platter-controller
          image: "platter"
          imagePullPolicy: IfNotPresent
          command: [platter-controller]
          terminationMessagePolicy: FallbackToLogsOnError
          ports:
            - {name: metrics, containerPort: 9808}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 120
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            limits:
              memory: 512Mi
            requests:
              cpu: 20m
              memory: 64Mi
          args:
            - --endpoint=unix:/csi/csi.sock
            - --driver-name=pd.csi.storage.gke.io
            - --http-endpoint=:9808
            - --sweep-interval=5m
            - --v=0
            - "--cluster-name=kubernetes"
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: socket, mountPath: /csi}
        - name: csi-provisioner
          image: "registry.k8s.io/sig-storage/csi-provisioner:v6.4.1"
          imagePullPolicy: IfNotPresent
          args:
            - --csi-address=/csi/csi.sock
            - --http-endpoint=:9810
            - --leader-election
            - --timeout=5m
            - --retry-interval-max=1m
            - --kube-api-qps=50
            - --kube-api-burst=100
            - --worker-threads=100
            - --default-fstype=ext4
            - --extra-create-metadata
            - --controller-publish-readonly
          env:
            - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
          terminationMessagePolicy: FallbackToLogsOnError
          ports:
            - {name: provisioner, containerPort: 9810}
          livenessProbe:
            httpGet: {path: /healthz/leader-election, port: provisioner}
            periodSeconds: 20
            timeoutSeconds: 10
            failureThreshold: 6
          resources:
            requests:
              cpu: 10m
              memory: 48Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: socket, mountPath: /csi}
        - name: csi-attacher
          image: "registry.k8s.io/sig-storage/csi-attacher:v4.8.1"
          imagePullPolicy: IfNotPresent
          args:
            - --csi-address=/csi/csi.sock
            - --http-endpoint=:9811
            - --leader-election
            - --timeout=5m
            - --retry-interval-max=1m
            - --kube-api-qps=50
            - --kube-api-burst=100
            - --worker-threads=100
            - --default-fstype=ext4
          env:
            - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
          terminationMessagePolicy: FallbackToLogsOnError
          ports:
            - {name: attacher, containerPort: 9811}
          livenessProbe:
            httpGet: {path: /healthz/leader-election, port: attacher}
            periodSeconds: 20
            timeoutSeconds: 10
            failureThreshold: 6
          resources:
            requests:
              cpu: 10m
              memory: 48Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: socket, mountPath: /csi}
        - name: csi-resizer
          image: "registry.k8s.io/sig-storage/csi-resizer:v2.3.1"
          imagePullPolicy: IfNotPresent
          args:
            - --csi-address=/csi/csi.sock
            - --http-endpoint=:9812
            - --leader-election
            - --timeout=5m
            - --retry-interval-max=1m
            - --kube-api-qps=50
            - --kube-api-burst=100
            - --workers=100
            - --handle-volume-inuse-error=false
            - --extra-modify-metadata
          env:
            - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
          terminationMessagePolicy: FallbackToLogsOnError
          ports:
            - {name: resizer, containerPort: 9812}
          livenessProbe:
            httpGet: {path: /healthz/leader-election, port: resizer}
            periodSeconds: 20
            timeoutSeconds: 10
            failureThreshold: 6
          resources:
            requests:
              cpu: 10m
              memory: 48Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: socket, mountPath: /csi}
        - name: csi-snapshotter
          image: "registry.k8s.io/sig-storage/csi-snapshotter:v8.7.1"
          imagePullPolicy: IfNotPresent
          args:
            - --csi-address=/csi/csi.sock
            - --http-endpoint=:9813
            - --leader-election
            - --timeout=5m
            - --retry-interval-max=1m
            - --kube-api-qps=50
            - --kube-api-burst=100
            - --worker-threads=300
            - --resync-period=30s
            - --extra-create-metadata
          env:
            - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
          terminationMessagePolicy: FallbackToLogsOnError
          ports:
            - {name: snapshotter, containerPort: 9813}
          livenessProbe:
            httpGet: {path: /healthz/leader-election, port: snapshotter}
            periodSeconds: 20
            timeoutSeconds: 10
            failureThreshold: 6
          resources:
            requests:
              cpu: 10m
              memory: 48Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: socket, mountPath: /csi}
      volumes:
        - {name: socket, emptyDir: {}}
---
# Source: platter/templates/csidriver.yaml
apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata:
  name: pd.csi.storage.gke.io
  labels:
    app.kubernetes.io/name: platter
    app.kubernetes.io/instance: "platter"
    app.kubernetes.io/component: driver
spec:
  attachRequired: true
  podInfoOnMount: false
  # As with the GCE PD CSI driver, so that switching changes no file's owner.
  fsGroupPolicy: ReadWriteOnceWithFSType
  seLinuxMount: true
  storageCapacity: false
