# Alerts for the Prometheus Operator, and a dashboard for Grafana's sidecar. They go with either
# way of installing kvfleet.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: kvfleet-system
labels:
  - pairs:
      app.kubernetes.io/name: kvfleet
resources:
  - alerts.yaml
configMapGenerator:
  - name: kvfleet-dashboard
    files: [kvfleet.json=dashboard.json]
    options:
      disableNameSuffixHash: true
      labels: {grafana_dashboard: "1"}
