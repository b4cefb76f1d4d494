# Three replicas, spread over the zones, that each note every start on their own disk. Needs classes.yaml.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: journal
spec:
  replicas: 3
  serviceName: journal
  selector:
    matchLabels: {app: journal}
  template:
    metadata:
      labels: {app: journal}
    spec:
      terminationGracePeriodSeconds: 1
      securityContext: {runAsNonRoot: true, runAsUser: 1000, fsGroup: 1000}
      topologySpreadConstraints:
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app: journal}
      containers:
        - name: journal
          image: docker.io/library/busybox:1.37
          command: [sh, -c, "date >>/data/starts && sync && cat /data/starts && sleep 2147483647"]
          volumeMounts:
            - {name: data, mountPath: /data}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        storageClassName: platter-balanced
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 10Gi}
