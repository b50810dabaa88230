# kvfleet for the whole cluster, in the namespace kvfleet-system.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: kvfleet-system
labels:
  - pairs:
      app.kubernetes.io/name: kvfleet
      app.kubernetes.io/instance: kvfleet
resources:
  - namespace.yaml
  - ../crd
  - ../rbac
  - ../manager
