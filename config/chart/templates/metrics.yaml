apiVersion: v1
kind: Service
metadata:
  name: {{ .Values.instance }}-metrics
  namespace: {{ quote .Release.Namespace }}
  labels: {{ include "kvfleet.labels" . }}
spec:
  selector: {{ include "kvfleet.labels" . }}
  ports:
    - {name: metrics, port: 8080, targetPort: metrics}
{{- $monitor := .Values.metrics.serviceMonitor }}
{{- if $monitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ .Values.instance }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{ merge (include "kvfleet.labels" . | fromYaml) $monitor.labels | toJson }}
spec:
  jobLabel: app.kubernetes.io/instance
  selector:
    matchLabels: {{ include "kvfleet.labels" . }}
  endpoints:
    - port: metrics
      {{- if .Values.metrics.secure }}
      scheme: https
      authorization:
        credentials: {name: {{ .Values.instance }}-scraper, key: token}
      tlsConfig: {{ $monitor.tlsConfig | default (dict "insecureSkipVerify" true) | toJson }}
      {{- end }}
{{- end }}
