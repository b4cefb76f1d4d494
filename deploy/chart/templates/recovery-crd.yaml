{{- if .Values.recovery.enabled }}
{{- range $path, $_ := .Files.Glob "files/crds/*.yaml" }}
{{- $crd := $.Files.Get $path | fromYaml }}
{{- $_ := set $crd.metadata "labels" (include "platter.labels" (dict "root" $ "name" "recovery") | fromYaml) }}
{{- /* The journals of open moves must outlive an uninstall. */}}
{{- $_ := set $crd.metadata.annotations "helm.sh/resource-policy" "keep" }}
---
{{ toYaml $crd }}
{{- end }}
{{- end }}
