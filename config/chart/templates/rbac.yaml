{{- define "kvfleet.namespacedRules" }}
  - {apiGroups: [""], resources: [endpoints], verbs: [create, delete, list, patch, update, watch]}
  - {apiGroups: [""], resources: [endpoints/restricted], verbs: [create]}
  - {apiGroups: [""], resources: [events], verbs: [create, list, watch]}
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
  - {apiGroups: [""], resources: [secrets], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [services], verbs: [create, delete, get, list, patch, watch]}
  - {apiGroups: [""], resources: [services/finalizers], verbs: [update]}
  - {apiGroups: [cluster.x-k8s.io], resources: [clusters, machines], verbs: [list, watch]}
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [create, delete, list, update, watch]}
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices/restricted], verbs: [create]}
  - {apiGroups: [kubevirt.io], resources: [virtualmachineinstances, virtualmachines], verbs: [list, watch]}
  - {apiGroups: [kvfleet.io], resources: [tenantreports], verbs: [create, delete, list, patch, watch]}
  - {apiGroups: [kvfleet.io], resources: [tenantreports/status], verbs: [patch]}
{{- end }}
{{- $name := .Values.instance -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{ include "kvfleet.labels" . }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{ include "kvfleet.labels" . }}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create, delete, get, list, update]}
  - {apiGroups: [kvfleet.io], resources: [tenantpolicies], verbs: [list, watch]}
  - {apiGroups: [kvfleet.io], resources: [tenantpolicies/status], verbs: [patch]}
---
{{ include "kvfleet.binding" (list . "Role" $name .Release.Namespace $name) }}
{{- range .Values.namespaces }}
{{- $role := print $name "-tenants" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $role }}
  namespace: {{ quote . }}
  labels: {{ include "kvfleet.labels" $ }}
rules:
  {{- include "kvfleet.namespacedRules" $ }}
---
{{ include "kvfleet.binding" (list $ "Role" $role . $role) }}
{{- else }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels: {{ include "kvfleet.labels" . }}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [list, watch]}
  - {apiGroups: [networking.k8s.io], resources: [servicecidrs], verbs: [list, watch]}
  - {apiGroups: [cilium.io], resources: [ciliumloadbalancerippools], verbs: [list, watch]}
  - {apiGroups: [metallb.io], resources: [ipaddresspools], verbs: [list, watch]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list]}
  {{- include "kvfleet.namespacedRules" . }}
---
{{ include "kvfleet.binding" (list . "ClusterRole" $name "" $name) }}
{{- end }}
{{- if .Values.metrics.secure }}
---
{{ include "kvfleet.binding" (list . "ClusterRole" (print $name "-auth-delegator") "" "system:auth-delegator") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}-metrics-reader
  labels: {{ include "kvfleet.labels" . }}
rules:
  - {nonResourceURLs: [/metrics], verbs: [get]}
{{- end }}
