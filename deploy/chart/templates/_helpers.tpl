{{/*
Most helpers take a component: (dict "root" $ "name" "controller"). Its values
are those under its name, and its objects are called RELEASE-NAME.
*/}}

{{- define "platter.name" -}}
{{ .root.Release.Name }}-{{ .name }}
{{- end }}

{{- define "platter.labels" -}}
app.kubernetes.io/name: platter
app.kubernetes.io/instance: {{ .root.Release.Name | quote }}
app.kubernetes.io/component: {{ .name }}
{{- end }}

{{- define "platter.clusterMetadata" -}}
name: {{ include "platter.name" . }}
labels:
  {{- include "platter.labels" . | nindent 2 }}
{{- end }}

{{- define "platter.metadata" -}}
namespace: {{ .root.Release.Namespace | quote }}
{{ include "platter.clusterMetadata" . }}
{{- end }}

{{/* A number from a values file is a float, which would print as 1e+06. */}}
{{- define "platter.text" -}}
{{ if kindIs "float64" . }}{{ int64 . }}{{ else }}{{ . }}{{ end }}
{{- end }}

{{- define "platter.serviceAccount" -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "platter.metadata" . | nindent 2 }}
  {{- with (index .root.Values .name).serviceAccountAnnotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}

{{/* Binds the component's account to its role. Also takes "kind": Role or ClusterRole. */}}
{{- define "platter.binding" -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ .kind }}Binding
metadata:
  {{- include (eq .kind "Role" | ternary "platter.metadata" "platter.clusterMetadata") . | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ .kind }}
  name: {{ include "platter.name" . }}
subjects:
  - kind: ServiceAccount
    namespace: {{ .root.Release.Namespace | quote }}
    name: {{ include "platter.name" . }}
{{- end }}

{{/*
Also takes "priority". The system's own classes are not used because GKE admits
them outside kube-system only with a ResourceQuota.
*/}}
{{- define "platter.priorityClass" -}}
{{- if not (index .root.Values .name).priorityClassName -}}
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  {{- include "platter.clusterMetadata" . | nindent 2 }}
value: {{ .priority }}
description: Keeps Platter's {{ .name }} pods running ahead of the pods that need their disks.
{{- end }}
{{- end }}

{{- define "platter.disruptionBudget" -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "platter.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "platter.labels" . | nindent 6 }}
{{- end }}

{{/*
The flags that shape a new disk. The recovery controller gets them too, also those
among controller.extraArgs, so that a moved disk is what the driver would have made.
Takes a component.
*/}}
{{- define "platter.diskArgs" -}}
{{- $values := .root.Values.controller -}}
- {{ print "--cluster-name=" $values.clusterName | quote }}
{{- $labels := list }}
{{- range $key, $value := $values.extraLabels }}
{{- $labels = append $labels (print $key "=" (include "platter.text" $value)) }}
{{- end }}
{{- with $labels }}
- {{ print "--extra-labels=" (join "," .) | quote }}
{{- end }}
{{- if ne .name "controller" }}
{{- range $values.extraArgs }}
{{- if regexMatch "^--?(cluster-name|feature-gates|extra-labels|extra-tags|fallback-requisite-zones)=" . }}
- {{ quote . }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
