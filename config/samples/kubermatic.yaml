# Kubermatic Kubernetes Platform. It has no Cluster API objects: each user cluster is a namespace
# cluster-<ID> of the seed cluster, and its VMs are in the infra namespace of the same name.
apiVersion: kvfleet.io/v1alpha1
kind: Config
discovery:
  secretName: internal-admin-kubeconfig
  tenantName: '{{trimPrefix "cluster-" .Namespace}}'
# A datacenter with namespacedMode keeps all VMs in one namespace. Name it like this:
# defaults:
#   vms:
#     namespace: kubevirt-workload
