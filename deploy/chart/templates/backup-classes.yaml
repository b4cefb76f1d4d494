{{- /* The recovery controller retains each backup itself, so that it can also delete it. */}}
{{- $values := .Values.backupClasses | default dict }}
{{- $kinds := dict }}
{{- if .Values.driver.enabled }}
{{- $_ := set $kinds "VolumeGroupSnapshotClass" "groupsnapshot.storage.k8s.io/v1" }}
{{- end }}
{{- $_ := set $kinds "VolumeSnapshotClass" "snapshot.storage.k8s.io/v1" }}
{{- range $kind, $version := $kinds }}
{{- if and (dig "enabled" true $values) ($.Capabilities.APIVersions.Has (print $version "/" $kind)) }}
{{- $parameters := deepCopy ($values.parameters | default dict) }}
{{- /* The GCE PD CSI driver knows no instant snapshots. */}}
{{- if and $.Values.driver.enabled (not (hasKey $parameters "snapshot-type")) }}
{{- $_ := set $parameters "snapshot-type" "instant" }}
{{- end }}
---
apiVersion: {{ $version }}
kind: {{ $kind }}
metadata:
  name: {{ $.Release.Name }}-backup
  labels:
    {{- include "platter.labels" (dict "root" $ "name" "driver") | nindent 4 }}
    platter-csi.github.io/backup-class: "true"
  {{- if eq $kind "VolumeGroupSnapshotClass" }}
  annotations:
    groupsnapshot.storage.kubernetes.io/is-default-class: "true"
  {{- end }}
driver: {{ $.Values.driverName }}
deletionPolicy: Delete
{{- with $parameters }}
parameters:
  {{- range $key, $value := . }}
  {{ quote $key }}: {{ include "platter.text" $value | quote }}
  {{- end }}
{{- end }}
{{- end }}
{{- end }}
