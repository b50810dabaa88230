apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: kvfleet
  namespace: kvfleet-system
  labels:
    app.kubernetes.io/name: kvfleet
    app.kubernetes.io/instance: kvfleet
spec:
  # The job is named after the installation, and the alerts and the dashboard group by it.
  jobLabel: app.kubernetes.io/instance
  selector:
    matchLabels:
      app.kubernetes.io/name: kvfleet
      app.kubernetes.io/instance: kvfleet
  endpoints:
    - port: metrics
      scheme: https
      authorization:
        credentials: {name: kvfleet-scraper, key: token}
      # With no --metrics-cert-dir each Pod signs its own certificate, which nothing can verify.
      tlsConfig: {insecureSkipVerify: true}
