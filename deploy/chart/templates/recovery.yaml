{{- if .Values.recovery.enabled }}
{{- $component := dict "root" $ "name" "recovery" }}
{{- $values := .Values.recovery }}
{{- if and (or $values.recreate $values.failOver $values.relocate) (not (and $values.namespaces $values.storageClasses)) }}
{{- fail "recovery.recreate, recovery.failOver and recovery.relocate act only on what is listed: set both recovery.namespaces and recovery.storageClasses" }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "platter.metadata" $component | nindent 2 }}
spec:
  replicas: {{ $values.replicas }}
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
      # The cluster's DNS may be on the node that failed.
      dnsPolicy: Default
      containers:
        - {{ include "platter.container" $component | indent 10 | trim }}
          args:
            - --driver-name={{ .Values.driverName }}
            - --http-endpoint=:{{ $values.httpPort }}
            - --node-plugin-port={{ .Values.node.httpPort }}
            - --recreate={{ $values.recreate }}
            - --fail-over={{ $values.failOver }}
            {{- if $values.relocate }}
            - --relocate
            - --relocate-after={{ $values.relocateAfter }}
            - --placeholder-namespace={{ .Release.Namespace }}-placeholders
            - {{ print "--placeholder-image=" $values.placeholderImage | quote }}
            {{- end }}
            - {{ print "--namespaces=" (join "," $values.namespaces) | quote }}
            - {{ print "--storage-classes=" (join "," $values.storageClasses) | quote }}
            - --max-failures={{ include "platter.text" $values.maxFailures }}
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
          {{- with include "platter.cloudMounts" $component }}
          volumeMounts:
            {{- trim . | nindent 12 }}
          {{- end }}
      {{- with include "platter.cloudVolumes" $component }}
      volumes:
        {{- trim . | nindent 8 }}
      {{- end }}
---
{{ include "platter.disruptionBudget" $component }}
---
{{ include "platter.priorityClass" (merge (dict "priority" 900000000) $component) }}
{{- end }}
