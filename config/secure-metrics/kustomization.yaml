# config/default secures the metrics, so this component adds nothing. Overlays that list it still build.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources: []
