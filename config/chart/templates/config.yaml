apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "kvfleet.configName" . }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{ include "kvfleet.labels" . }}
data:
  config.yaml: |
    {{- include "kvfleet.config" . | nindent 4 }}
