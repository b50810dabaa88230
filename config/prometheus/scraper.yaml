# Prometheus scrapes with the token of this ServiceAccount, which may read metrics and nothing else.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: kvfleet-scraper
  namespace: kvfleet-system
  labels:
    app.kubernetes.io/name: kvfleet
    app.kubernetes.io/instance: kvfleet
---
apiVersion: v1
kind: Secret
type: kubernetes.io/service-account-token
metadata:
  name: kvfleet-scraper
  namespace: kvfleet-system
  labels:
    app.kubernetes.io/name: kvfleet
    app.kubernetes.io/instance: kvfleet
  annotations:
    kubernetes.io/service-account.name: kvfleet-scraper
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: kvfleet-scraper
  labels:
    app.kubernetes.io/name: kvfleet
    app.kubernetes.io/instance: kvfleet
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: kvfleet-metrics-reader}
subjects:
  - {kind: ServiceAccount, name: kvfleet-scraper, namespace: kvfleet-system}
