{{- $component := dict "root" $ "name" "monitoring" }}
{{- if .Values.monitoring.podMonitor }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "platter.metadata" $component | nindent 2 }}
    {{- with .Values.monitoring.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: platter
      app.kubernetes.io/instance: {{ quote .Release.Name }}
  podMetricsEndpoints:
    - port: metrics
      # A volume's metrics carry the namespace of its PVC, and not Platter's.
      honorLabels: true
{{- end }}
{{- if .Values.monitoring.prometheusRule }}
{{- $groups := list }}
{{- range (.Files.Get "alerts.yaml" | fromYaml).groups }}
{{- if (index $.Values (trimPrefix "platter-" .name)).enabled }}
{{- $groups = append $groups . }}
{{- end }}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "platter.metadata" $component | nindent 2 }}
    {{- with .Values.monitoring.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  groups:
    {{- toYaml $groups | nindent 4 }}
{{- end }}
{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "platter.metadata" (dict "root" $ "name" "dashboard") | nindent 2 }}
    grafana_dashboard: "1"
data:
  platter.json: |
    {{- .Files.Get "dashboard.json" | nindent 4 }}
{{- end }}
