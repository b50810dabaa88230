# Has the Prometheus Operator scrape kvfleet.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - scraper.yaml
  - service_monitor.yaml
