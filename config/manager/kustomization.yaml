apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: kvfleet-system
labels:
  - includeSelectors: true
    pairs:
      app.kubernetes.io/name: kvfleet
      app.kubernetes.io/instance: kvfleet
resources:
  - deployment.yaml
  - service.yaml
  - disruption_budget.yaml
# The generated name ends in a hash of the file, so a change to it rolls the Pods.
configMapGenerator:
  - name: kvfleet-config
    files: [config.yaml]
