# The ClusterRole of config/rbac, without what lies outside the tenants' namespaces: Nodes, ServiceCIDRs, the
# allocators' pools and Cilium's Leases.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: kvfleet-tenants
rules:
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
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: kvfleet-tenants
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: kvfleet-tenants}
subjects:
  - {kind: ServiceAccount, name: kvfleet, namespace: kvfleet-system}
