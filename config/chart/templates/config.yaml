apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Values.instance }}-config
  namespace: {{ quote .Release.Namespace }}
  labels: {{ include "kvfleet.labels" . }}
data:
  config.yaml: |
    {{- include "kvfleet.config" . | nindent 4 }}
