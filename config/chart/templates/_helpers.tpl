{{- define "kvfleet.labels" -}}
{app.kubernetes.io/name: kvfleet, app.kubernetes.io/instance: {{ quote .Values.instance }}}
{{- end }}

{{- define "kvfleet.config" -}}
{{ set (set (deepCopy .Values.config) "apiVersion" "kvfleet.io/v1alpha1") "kind" "Config" | toYaml }}
{{- end }}

{{/* Takes (list $ KIND NAME NAMESPACE ROLE), and binds kvfleet's ServiceAccount to that role. */}}
{{- define "kvfleet.binding" -}}
{{- $root := index . 0 -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ index . 1 }}Binding
metadata:
  name: {{ index . 2 }}
  {{- with index . 3 }}
  namespace: {{ quote . }}
  {{- end }}
  labels: {{ include "kvfleet.labels" $root }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ index . 1 }}, name: {{ index . 4 | quote }}}
subjects:
  - {kind: ServiceAccount, name: {{ $root.Values.instance }}, namespace: {{ quote $root.Release.Namespace }}}
{{- end }}
