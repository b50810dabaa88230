# The packaged chart of a release names that release's image here.
image: kvfleet:dev
imagePullSecrets: []

# Names the objects, and is passed as --instance. Change it only for a second installation.
instance: kvfleet

replicas: 2

# The --config file, described in docs/configuration.md. apiVersion and kind may be left out.
config: {}

crds:
  # Install and upgrade the CRDs. An uninstall always keeps them. Turn this off if something else applies them.
  install: true

# Serve only these namespaces, with Roles in place of the ClusterRole. Empty serves all.
namespaces: []

# More flags for "kvfleet run", such as --shards=32.
extraArgs: []

# For files that flags name, such as --management-kubeconfig.
extraVolumes: []
extraVolumeMounts: []

metrics:
  # Serve HTTPS, to callers bound to the ClusterRole <instance>-metrics-reader.
  # If false, metrics are plain HTTP and name no tenant.
  secure: true
  serviceMonitor:
    enabled: false
    # Labels that your Prometheus selects ServiceMonitors by.
    labels: {}
    # Used when secure is true. Empty accepts the certificate that each Pod signs for itself.
    tlsConfig: {}
  # The alerts of docs/troubleshooting.md. They cover every installation, so enable them for one only.
  prometheusRule:
    enabled: false
    # Labels that your Prometheus selects PrometheusRules by.
    labels: {}

resources:
  requests:
    cpu: 100m
    memory: 256Mi
  limits:
    memory: 1Gi

priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
# Empty spreads the replicas evenly over the nodes.
topologySpreadConstraints: []
podAnnotations: {}
# These cannot replace the two labels that the Deployment selects by.
podLabels: {}
