{{/*
The sidecars' own flags. Their defaults of 10 workers and 5 API requests a
second would make them, not the cloud, the limit in a burst.
*/}}
{{- define "platter.provisionerArgs" -}}
- --worker-threads=100
- --default-fstype=ext4
- --extra-create-metadata
- --controller-publish-readonly
{{- if .Values.driver.capacityTracking }}
- --enable-capacity
- --capacity-ownerref-level=2
{{- end }}
{{- end }}

{{- define "platter.attacherArgs" -}}
- --worker-threads=100
- --default-fstype=ext4
{{- end }}

{{/* Disks grow while attached, so the resizer need not watch every pod. */}}
{{- define "platter.resizerArgs" -}}
- --workers=100
- --handle-volume-inuse-error=false
- --extra-modify-metadata
{{- end }}

{{/*
The driver keeps up to 200 workers waiting for uploads. The snapshot controller
can set a group's member back to not ready, which only a resync puts right.
*/}}
{{- define "platter.snapshotterArgs" -}}
- --worker-threads=300
- --resync-period=30s
- --extra-create-metadata
{{- end }}

{{/* Takes (dict "root" $ "name" "provisioner"). */}}
{{- define "platter.sidecar" -}}
{{- $all := .root.Values.sidecars -}}
{{- $values := index $all .name -}}
name: csi-{{ .name }}
image: {{ quote $values.image }}
imagePullPolicy: {{ .root.Values.imagePullPolicy }}
args:
  - --csi-address=/csi/csi.sock
  - --http-endpoint=:{{ $values.httpPort }}
  - --leader-election
  - --timeout=5m
  - --retry-interval-max=1m
  - --kube-api-qps=50
  - --kube-api-burst=100
  {{- include (printf "platter.%sArgs" .name) .root | nindent 2 }}
  {{- range $values.extraArgs }}
  - {{ quote . }}
  {{- end }}
env:
  {{- if and (eq .name "provisioner") .root.Values.driver.capacityTracking }}
  - {name: NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
  - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
  {{- end }}
  - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
  {{- with $all.extraEnv }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
terminationMessagePolicy: FallbackToLogsOnError
ports:
  - {name: {{ .name }}, containerPort: {{ $values.httpPort }}}
livenessProbe:
  httpGet: {path: /healthz/leader-election, port: {{ .name }}}
  periodSeconds: 20
  timeoutSeconds: 10
  failureThreshold: 6
resources:
  {{- toYaml $all.resources | nindent 2 }}
{{ include "platter.unprivileged" . }}
volumeMounts:
  - {name: socket, mountPath: /csi}
{{- end }}
