# Cozystack. For Kamaji under Cluster API without Cozystack, keep only the kubeconfig section.
apiVersion: kvfleet.io/v1alpha1
kind: Config
defaults:
  kubeconfig:
    secretName: "{{.Name}}-admin-kubeconfig"
    # This key leads to the control plane's Service, not to its public address.
    secretKey: super-admin.svc
  services:
    # Cozystack ties a Service to its application by these labels.
    labels:
      apps.cozystack.io/application.group: apps.cozystack.io
      apps.cozystack.io/application.kind: Kubernetes
      apps.cozystack.io/application.name: '{{trimPrefix "kubernetes-" .Name}}'
      internal.cozystack.io/tenantresource: "true"
  endpoints:
    # Cozystack's Services have no selector under either traffic policy. This is kvfleet's default too.
    cluster: Nodes
