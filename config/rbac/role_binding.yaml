apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: kvfleet
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: kvfleet
subjects:
  - kind: ServiceAccount
    name: kvfleet
    namespace: kvfleet-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: kvfleet
  namespace: kvfleet-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: kvfleet
subjects:
  - kind: ServiceAccount
    name: kvfleet
    namespace: kvfleet-system
