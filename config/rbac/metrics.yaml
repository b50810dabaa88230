# kvfleet asks the API server whether a caller of /metrics has the role kvfleet-metrics-reader.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: kvfleet-auth-delegator
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:auth-delegator"}
subjects:
  - {kind: ServiceAccount, name: kvfleet, namespace: kvfleet-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kvfleet-metrics-reader
rules:
  - {nonResourceURLs: [/metrics], verbs: [get]}
