{{- if .Values.driver.enabled }}
{{- $component := dict "root" $ "name" "node" }}
{{- $values := .Values.node }}
{{- $kubelet := clean $values.kubeletDir }}
{{- $socketDir := print $kubelet "/plugins/" .Values.driverName }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "platter.metadata" $component | nindent 2 }}
spec:
  updateStrategy:
    rollingUpdate: {maxUnavailable: 10%}
  selector:
    matchLabels:
      {{- include "platter.labels" $component | nindent 6 }}
  template:
    metadata:
      {{- include "platter.podMetadata" $component | nindent 6 }}
    spec:
      {{- include "platter.scheduling" $component | nindent 6 }}
      # The plugin asks the instance's own metadata server, which GKE hides from the pod network.
      hostNetwork: true
      dnsPolicy: Default
      # Time for a running mkfs or fsck to finish.
      terminationGracePeriodSeconds: 300
      containers:
        - {{ include "platter.container" $component | indent 10 | trim }}
          args:
            - --endpoint=unix:{{ $socketDir }}/csi.sock
            - --driver-name={{ .Values.driverName }}
            - --http-endpoint=:{{ $values.httpPort }}
            - --v={{ .Values.logLevel }}
            - --node-name=$(NODE_NAME)
            - --registration-dir={{ $kubelet }}/plugins_registry
            {{- range $values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            # Go sets memory aside for each core before the program can ask for fewer.
            - {name: GOMAXPROCS, value: "2"}
            {{- with $values.extraEnv }}{{ toYaml . | nindent 12 }}{{ end }}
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
            - {name: socket, mountPath: {{ $socketDir }}}
            - {name: registration, mountPath: {{ $kubelet }}/plugins_registry}
            - {name: staging, mountPath: {{ $kubelet }}/plugins/kubernetes.io/csi, mountPropagation: Bidirectional}
            - {name: pods, mountPath: {{ $kubelet }}/pods, mountPropagation: Bidirectional}
            - {name: dev, mountPath: /dev}
            - {name: sys, mountPath: /sys}
            # To name the process that keeps a disk from being unmounted.
            - {name: proc, mountPath: /host/proc, readOnly: true}
            # For the mount option X-mount.subdir.
            - {name: run-mount, mountPath: /run/mount}
      volumes:
        - {name: socket, hostPath: {path: {{ $socketDir }}, type: DirectoryOrCreate}}
        - {name: registration, hostPath: {path: {{ $kubelet }}/plugins_registry, type: Directory}}
        - {name: staging, hostPath: {path: {{ $kubelet }}/plugins/kubernetes.io/csi, type: DirectoryOrCreate}}
        - {name: pods, hostPath: {path: {{ $kubelet }}/pods, type: Directory}}
        - {name: dev, hostPath: {path: /dev, type: Directory}}
        - {name: sys, hostPath: {path: /sys, type: Directory}}
        - {name: proc, hostPath: {path: /proc, type: Directory}}
        - {name: run-mount, emptyDir: {}}
---
{{ include "platter.priorityClass" (merge (dict "priority" 900001000) $component) }}
{{- end }}
