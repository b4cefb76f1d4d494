# PostgreSQL under load, for the test cluster. Each replica is a database of its own.
#
#   kubectl apply -f test/e2e/postgres/statefulset.yaml
#   kubectl exec db-0 -- postgres-workload check
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: db
spec:
  replicas: 1
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: db}
  template:
    metadata:
      labels: {app: db}
    spec:
      automountServiceAccountToken: false
      dnsPolicy: Default
      securityContext: {runAsUser: 999, runAsGroup: 999, fsGroup: 999, fsGroupChangePolicy: OnRootMismatch}
      containers:
        - name: postgres
          image: localhost/workload:e2e
          command: [postgres-workload, serve]
          env:
            # pgbench's transactions a second. 0 leaves only the five recorded commits a second.
            - {name: RATE, value: "20"}
            # The time between forced checkpoints. 0 forces none.
            - {name: CHECKPOINT_SECONDS, value: "0"}
            - {name: NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
            - {name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
          startupProbe:
            exec: {command: [test, -e, /tmp/started]}
            periodSeconds: 1
            timeoutSeconds: 30
            failureThreshold: 600
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: wal, mountPath: /wal}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        storageClassName: standard
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: 1Gi}}
    - metadata: {name: wal}
      spec:
        storageClassName: standard
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: 1Gi}}
