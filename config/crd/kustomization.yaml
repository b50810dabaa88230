apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - kvfleet.io_tenantpolicies.yaml
  - kvfleet.io_tenantreports.yaml
