{{- $rule := .Values.metrics.prometheusRule | default dict }}
{{- if $rule.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ .Values.instance }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{ merge (include "kvfleet.labels" . | fromYaml) ($rule.labels | default dict) | toJson }}
spec:
  {{- (.Files.Get "files/alerts.yaml" | fromYaml).spec | toYaml | nindent 2 }}
{{- end }}
