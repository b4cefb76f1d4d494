{{- if .Values.driver.enabled }}
apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata:
  name: {{ .Values.driverName }}
  labels:
    {{- include "platter.labels" (dict "root" $ "name" "driver") | nindent 4 }}
spec:
  attachRequired: true
  podInfoOnMount: false
  # As with the GCE PD CSI driver, so that switching changes no file's owner.
  fsGroupPolicy: ReadWriteOnceWithFSType
  seLinuxMount: {{ .Values.driver.seLinuxMount }}
  storageCapacity: {{ .Values.driver.capacityTracking }}
{{- end }}
