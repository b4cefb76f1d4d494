{{- range $name, $class := .Values.storageClasses }}
{{- /* Null is how an upgrade that reuses values removes a class. */}}
{{- if kindIs "map" $class }}
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: {{ quote $name }}
  labels:
    {{- include "platter.labels" (dict "root" $ "name" "driver") | nindent 4 }}
  {{- if $class.default }}
  annotations:
    storageclass.kubernetes.io/is-default-class: "true"
  {{- end }}
provisioner: {{ $.Values.driverName }}
volumeBindingMode: WaitForFirstConsumer
allowVolumeExpansion: true
{{- with omit $class "default" "parameters" }}
{{ toYaml . }}
{{- end }}
{{- with $class.parameters }}
parameters:
  {{- range $key, $value := . }}
  {{ quote $key }}: {{ include "platter.text" $value | quote }}
  {{- end }}
{{- end }}
{{- end }}
{{- end }}
