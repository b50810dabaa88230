# Serves metrics over HTTPS, to callers bound to the ClusterRole kvfleet-metrics-reader.
# List it after the prometheus component.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - rbac.yaml
patches:
  - target: {kind: Deployment, name: kvfleet}
    patch: |-
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --metrics-secure}
  # With no --metrics-cert-dir each Pod signs its own certificate, which nothing can verify.
  - target: {kind: ServiceMonitor, name: kvfleet}
    patch: |-
      - op: replace
        path: /spec/endpoints/0
        value:
          port: metrics
          scheme: https
          bearerTokenFile: /var/run/secrets/kubernetes.io/serviceaccount/token
          tlsConfig: {insecureSkipVerify: true}
