{{- /*
An upgrade that sets any value forgets all the earlier ones, unless it is told to reuse them. The running
Pods would then reload an empty policy within seconds.
*/}}
{{- if and .Release.IsUpgrade (not .Values.config) }}
{{- $live := lookup "v1" "ConfigMap" .Release.Namespace (print .Values.instance "-config") }}
{{- $liveConfig := dig "data" "config.yaml" "" $live | fromYaml }}
{{- if or $liveConfig.defaults $liveConfig.overrides $liveConfig.discovery }}
{{- fail (print
  "This upgrade has no value \"config\", so it would remove the policy that is in force. "
  "Add --reset-then-reuse-values, or pass your values file with -f. "
  "To remove the policy on purpose, pass --set-json config.defaults={}") }}
{{- end }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Values.instance }}-config
  namespace: {{ quote .Release.Namespace }}
  labels: {{ include "kvfleet.labels" . }}
data:
  config.yaml: |
    {{- include "kvfleet.config" . | nindent 4 }}
