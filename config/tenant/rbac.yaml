# The least that kvfleet's credential needs in a tenant cluster. Apply this there, and give kvfleet
# a kubeconfig with the token below, or with a client certificate for the user "kvfleet".
apiVersion: v1
kind: ServiceAccount
metadata:
  name: kvfleet
  namespace: kube-system
---
apiVersion: v1
kind: Secret
type: kubernetes.io/service-account-token
metadata:
  name: kvfleet-token
  namespace: kube-system
  annotations:
    kubernetes.io/service-account.name: kvfleet
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kvfleet-tenant
rules:
  - apiGroups: [""]
    resources: [services]
    verbs: [get, list, watch, patch]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch, patch, delete]
  - apiGroups: [""]
    resources: [services/status, nodes/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
---
# This Lease tells whether cloud-provider-kubevirt has served the tenant, and whether it still does.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: kvfleet-tenant
  namespace: kube-system
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [cloud-controller-manager]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: kvfleet-tenant
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: kvfleet-tenant
subjects:
  - apiGroup: rbac.authorization.k8s.io
    kind: User
    name: kvfleet
  - kind: ServiceAccount
    name: kvfleet
    namespace: kube-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: kvfleet-tenant
  namespace: kube-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: kvfleet-tenant
subjects:
  - apiGroup: rbac.authorization.k8s.io
    kind: User
    name: kvfleet
  - kind: ServiceAccount
    name: kvfleet
    namespace: kube-system
