# HyperShift, with the VMs in the cluster that hosts the control planes.
apiVersion: kvfleet.io/v1alpha1
kind: Config
defaults:
  kubeconfig:
    # The kubeconfig says https://kube-apiserver:6443, which resolves only in its own namespace.
    server: https://kube-apiserver.{{.Namespace}}.svc:6443
  services:
    labels:
      # HyperShift names the Cluster after its infra ID.
      hypershift.openshift.io/infra-id: "{{.Name}}"
  endpoints:
    # HyperShift writes a slice per machine for every twin that has no selector. Those name no infra
    # node, so they serve only the policy Cluster.
    local: Pods
    cluster: External
  nodes:
    zoneAndRegion: false
