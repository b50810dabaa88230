image: example.com/kvfleet:v1
imagePullSecrets: [{name: pull}]
instance: second
replicas: 3
config:
  defaults: {takeover: true}
extraArgs: [--management-kubeconfig=/management/kubeconfig]
extraVolumes: [{name: management, secret: {secretName: management}}]
extraVolumeMounts: [{name: management, mountPath: /management}]
metrics: {secure: true}
resources: {limits: {memory: 2Gi}}
priorityClassName: system-cluster-critical
nodeSelector: {pool: infra}
tolerations: [{key: dedicated, operator: Exists}]
podAnnotations: {team: platform}
podLabels: {team: platform, app.kubernetes.io/name: other}
affinity:
  podAntiAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      - {topologyKey: topology.kubernetes.io/zone, labelSelector: {matchLabels: {team: platform}}}
topologySpreadConstraints:
  - {topologyKey: example.com/rack, maxSkew: 1, whenUnsatisfiable: ScheduleAnyway}
