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
# kvfleet reloads the file, so the name has no hash that would roll the Pods.
configMapGenerator:
  - name: kvfleet-config
    files: [config.yaml]
    options: {disableNameSuffixHash: true}
