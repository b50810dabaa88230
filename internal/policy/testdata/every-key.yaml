apiVersion: kvfleet.io/v1alpha1
kind: Config
discovery:
  secretName: admin-kubeconfig
  tenantName: '{{trimPrefix "cluster-" .Namespace}}'
defaults:
  kubeconfig:
    secretName: "{{.Name}}-admin"
    secretKey: admin.svc
    server: https://api.{{.Namespace}}.svc:6443
    allowedCIDRs: [10.96.0.0/12]
  vms:
    namespace: "{{.Namespace}}-vms"
    labels:
      example.com/cluster: "{{.Name}}"
    workerLabels:
      example.com/worker: "true"
    network: tenant
    cidrs: [10.0.0.0/8, "fd00::/8"]
  services:
    enabled: false
    classless: false
    tenantClass: example.com/inner
    infraClass: example.com/{{.Namespace}}
    allowedAnnotations: [example.com/*]
    annotations:
      metallb.io/address-pool: "{{.Namespace}}"
    labels:
      example.com/owner: '{{.Name | replace "." "-" | trimSuffix "-x"}}'
    allowedAddresses: [192.0.2.7, 198.51.100.0/28, "2001:db8::1"]
    allowedPools: [public, "{{.Name}}"]
    sourceRangesEnforced: true
    maxLoadBalancers: 0
    maxNodePorts: 7
    allocateLoadBalancerNodePorts: false
    forceClusterPolicy: true
    classes:
      example.com/internal:
        infraClass: example.com/lan
        allowedAnnotations: []
        annotations: {metallb.io/address-pool: null, example.com/note: "😀"}
        labels: {example.com/zone: "{{.Namespace}}"}
        allowedAddresses: [10.1.0.0/16]
        allowedPools: [lan]
        sourceRangesEnforced: false
    retainFor: 1h
    retainAfterOffboarding: 90s
    maxRetained: 6
  endpoints:
    local: External
    cluster: Selector
    warmUp: 2s
    avoidMigrating: true
    healthChecks: false
    endpointsObject: false
  nodes:
    enabled: false
    zoneAndRegion: false
    hostLabels: [example.com/rack]
    vmiLabels: [example.com/pool]
  limits:
    services: 1
    endpointSlices: 2
    nodes: 3
    cacheBytes: 1.5Mi
    responseBytes: 4096
    writesPerSecond: 4
    writeBurst: 5
  takeover: true
overrides:
  - namespace: other-*
    policy:
      takeover: false
  - tenant: team/other
    policy:
      takeover: false
