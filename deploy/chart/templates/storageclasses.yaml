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
{{- $fields := omit $class "default" "parameters" }}
{{- /* The scheduler does not read parameters, and could keep choosing a node outside their zones. */}}
{{- range $key, $value := $class.parameters }}
{{- $zones := regexFindAll "[a-z0-9-]+" (toString $value | lower) -1 | uniq }}
{{- if and $zones (has (trim $key | lower) (list "allowed-zones" "zones" "zone")) (not $class.allowedTopologies) }}
{{- $_ := set $fields "allowedTopologies" (list (dict "matchLabelExpressions" (list (dict "key" "topology.gke.io/zone" "values" $zones)))) }}
{{- end }}
{{- end }}
{{- with $fields }}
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
