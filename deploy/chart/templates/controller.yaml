{{- if .Values.driver.enabled }}
{{- $component := dict "root" $ "name" "controller" }}
{{- $values := .Values.controller }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "platter.metadata" $component | nindent 2 }}
spec:
  replicas: {{ $values.replicas }}
  # On the host's network a new pod cannot share a node with an old one, so one goes first.
  strategy:
    rollingUpdate: {maxUnavailable: 1}
  selector:
    matchLabels:
      {{- include "platter.labels" $component | nindent 6 }}
  template:
    metadata:
      {{- include "platter.podMetadata" $component | nindent 6 }}
    spec:
      {{- include "platter.scheduling" $component | nindent 6 }}
      {{- include "platter.replicaSpec" $component | nindent 6 }}
      hostNetwork: {{ $values.hostNetwork }}
      # Disks must not wait for the cluster's DNS, and the driver names no Service.
      dnsPolicy: Default
      terminationGracePeriodSeconds: 60
      containers:
        - {{ include "platter.container" $component | indent 10 | trim }}
          args:
            - --endpoint=unix:/csi/csi.sock
            - --driver-name={{ .Values.driverName }}
            - --http-endpoint=:{{ $values.httpPort }}
            - --sweep-interval={{ $values.sweepInterval }}
            - --v={{ .Values.logLevel }}
            {{- include "platter.diskArgs" $component | nindent 12 }}
            {{- with include "platter.cloudArgs" $component }}{{ trim . | nindent 12 }}{{ end }}
            {{- range $values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          {{- if or $values.keySecret $values.extraEnv }}
          env:
            {{- with include "platter.cloudEnv" $component }}{{ trim . | nindent 12 }}{{ end }}
            {{- with $values.extraEnv }}{{ toYaml . | nindent 12 }}{{ end }}
          {{- end }}
          {{- include "platter.unprivileged" . | nindent 10 }}
          volumeMounts:
            - {name: socket, mountPath: /csi}
            {{- with include "platter.cloudMounts" $component }}{{ trim . | nindent 12 }}{{ end }}
        {{- range list "provisioner" "attacher" "resizer" "snapshotter" }}
        {{- if dig . "enabled" true $.Values.sidecars }}
        - {{ include "platter.sidecar" (dict "root" $ "name" .) | indent 10 | trim }}
        {{- end }}
        {{- end }}
      volumes:
        - {name: socket, emptyDir: {}}
        {{- with include "platter.cloudVolumes" $component }}{{ trim . | nindent 8 }}{{ end }}
---
{{ include "platter.disruptionBudget" $component }}
---
{{ include "platter.priorityClass" (merge (dict "priority" 900000000) $component) }}
{{- end }}
