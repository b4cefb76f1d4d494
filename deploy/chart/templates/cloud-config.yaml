{{- with .Values.cloudConfig }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "platter.metadata" (dict "root" $ "name" "cloud-config") | nindent 2 }}
data:
  gce.conf: {{ quote . }}
{{- end }}
