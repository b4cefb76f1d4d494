{{/* Parts of a component's pod; _helpers.tpl says what a component is. */}}

{{- define "platter.podMetadata" -}}
labels:
  {{- include "platter.labels" . | nindent 2 }}
annotations:
  kubectl.kubernetes.io/default-container: platter-{{ .name }}
  {{- if and .root.Values.cloudConfig (ne .name "node") }}
  checksum/cloud-config: {{ sha256sum .root.Values.cloudConfig }}
  {{- end }}
  {{- with (index .root.Values .name).podAnnotations }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}

{{- define "platter.scheduling" -}}
{{- $values := index .root.Values .name -}}
{{- $affinity := $values.affinity | default dict | deepCopy -}}
serviceAccountName: {{ include "platter.name" . }}
priorityClassName: {{ $values.priorityClassName | default (include "platter.name" .) }}
nodeSelector:
  {{- merge (dict "kubernetes.io/os" "linux") ($values.nodeSelector | default dict) | toYaml | nindent 2 }}
tolerations:
  # The controller removes this taint, so it must be able to start where every node has it.
  - {key: {{ .root.Values.driverName }}/not-ready, operator: Exists}
  {{- with $values.tolerations }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
  {{- if ne .name "node" }}
  {{- $affinity = merge $affinity (include "platter.zoneAntiAffinity" . | fromYaml) }}
  # If every replica was in a zone that is lost, no disk can leave it until one is replaced. The default is 5 minutes.
  - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 5}
  {{- end }}
{{- with $affinity }}
affinity:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- with .root.Values.imagePullSecrets }}
imagePullSecrets:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{/*
The spread below alone can be outweighed by a node's free room or its images. Neither is
required, since a cluster may have one zone, or nodes without a zone label.
*/}}
{{- define "platter.zoneAntiAffinity" -}}
podAntiAffinity:
  preferredDuringSchedulingIgnoredDuringExecution:
    - weight: 100
      podAffinityTerm:
        topologyKey: topology.kubernetes.io/zone
        labelSelector:
          matchLabels:
            {{- include "platter.labels" . | nindent 12 }}
{{- end }}

{{/* What the pods of a Deployment add: they spread out and run unprivileged. */}}
{{- define "platter.replicaSpec" -}}
topologySpreadConstraints:
  {{- range list "topology.kubernetes.io/zone" "kubernetes.io/hostname" }}
  - topologyKey: {{ . }}
    maxSkew: 1
    whenUnsatisfiable: ScheduleAnyway
    matchLabelKeys: [pod-template-hash]
    labelSelector:
      matchLabels:
        {{- include "platter.labels" $ | nindent 8 }}
  {{- end }}
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
{{- end }}

{{- define "platter.unprivileged" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{/* The start of the container that runs platter-NAME, which serves /healthz on its httpPort. */}}
{{- define "platter.container" -}}
{{- $values := index .root.Values .name -}}
name: platter-{{ .name }}
image: {{ required "image is not set: build and push the Dockerfile (docs/install.md), then add --set image=REGISTRY/platter:TAG" .root.Values.image | quote }}
imagePullPolicy: {{ .root.Values.imagePullPolicy }}
command: [platter-{{ .name }}]
terminationMessagePolicy: FallbackToLogsOnError
ports:
  - {name: metrics, containerPort: {{ $values.httpPort }}}
startupProbe:
  httpGet: {path: /healthz, port: metrics}
  periodSeconds: 1
  timeoutSeconds: 5
  failureThreshold: 120
livenessProbe:
  httpGet: {path: /healthz, port: metrics}
  timeoutSeconds: 5
  failureThreshold: 6
resources:
  {{- toYaml $values.resources | nindent 2 }}
{{- end }}

{{/* List items that give a container gce.conf and the component's keySecret. Each may be empty. */}}
{{- define "platter.cloudArgs" -}}
{{- if .root.Values.cloudConfig }}
- --cloud-config=/etc/platter/gce.conf
{{- end }}
{{- end }}

{{- define "platter.cloudEnv" -}}
{{- if (index .root.Values .name).keySecret }}
- {name: GOOGLE_APPLICATION_CREDENTIALS, value: /etc/cloud-sa/cloud-sa.json}
{{- end }}
{{- end }}

{{- define "platter.cloudMounts" -}}
{{- if .root.Values.cloudConfig }}
- {name: cloud-config, mountPath: /etc/platter, readOnly: true}
{{- end }}
{{- if (index .root.Values .name).keySecret }}
- {name: cloud-key, mountPath: /etc/cloud-sa, readOnly: true}
{{- end }}
{{- end }}

{{- define "platter.cloudVolumes" -}}
{{- if .root.Values.cloudConfig }}
- name: cloud-config
  configMap: {name: {{ .root.Release.Name }}-cloud-config}
{{- end }}
{{- with (index .root.Values .name).keySecret }}
- name: cloud-key
  secret:
    secretName: {{ quote . }}
    defaultMode: 0440
    items: [{key: cloud-sa.json, path: cloud-sa.json}]
{{- end }}
{{- end }}
