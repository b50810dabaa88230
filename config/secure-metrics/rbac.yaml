apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: kvfleet-auth-delegator
  labels:
    app.kubernetes.io/name: kvfleet
    app.kubernetes.io/instance: kvfleet
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:auth-delegator"}
subjects:
  - {kind: ServiceAccount, name: kvfleet, namespace: kvfleet-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kvfleet-metrics-reader
  labels:
    app.kubernetes.io/name: kvfleet
    app.kubernetes.io/instance: kvfleet
rules:
  - {nonResourceURLs: [/metrics], verbs: [get]}
