apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: kvfleet
spec:
  # A scrape without credentials has no label "tenant". The same alerts then fire, and say "A tenant".
  groups:
    - name: kvfleet
      rules:
        - alert: KvfleetDown
          expr: absent(kvfleet_build_info)
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: "No kvfleet replica can be scraped, so endpoints may not follow pods and migrations."
            runbook_url: https://github.com/kvfleet/kvfleet/blob/main/docs/troubleshooting.md#kvfleetdown
        - alert: KvfleetShardsUnowned
          expr: max by (job) (kvfleet_shards) - sum by (job) (kvfleet_shards_owned) > 0
          for: 2m
          labels: {severity: critical}
          annotations:
            summary: "No replica serves the tenants of {{ $value }} shards."
            runbook_url: https://github.com/kvfleet/kvfleet/blob/main/docs/troubleshooting.md#kvfleetshardsunowned
        - alert: KvfleetResourceStale
          expr: max by (job, instance, resource) (kvfleet_resource_stale) > 0
          for: 1m
          labels: {severity: critical}
          annotations:
            summary: "{{ $labels.instance }} cannot watch {{ $labels.resource }}, so it acts on old knowledge."
            runbook_url: https://github.com/kvfleet/kvfleet/blob/main/docs/troubleshooting.md#kvfleetresourcestale
        - alert: KvfleetWatchesSilent
          expr: sum by (job, target) (increase(kvfleet_silent_watches_total[15m])) > 0
          labels: {severity: warning}
          annotations:
            summary: "A watch of the {{ $labels.target }} side went silent, and held changes back for up to 3 minutes."
            runbook_url: https://github.com/kvfleet/kvfleet/blob/main/docs/troubleshooting.md#kvfleetwatchessilent
        - alert: KvfleetServerRestored
          expr: sum by (job, target) (increase(kvfleet_restores_total[15m])) > 0
          labels: {severity: warning}
          annotations:
            summary: "An API server of the {{ $labels.target }} side went back in time, and was read again."
            runbook_url: https://github.com/kvfleet/kvfleet/blob/main/docs/troubleshooting.md#kvfleetserverrestored
        - alert: KvfleetTenantUnauthorized
          expr: max by (job, tenant) (kvfleet_tenant_status{reason="Unauthorized"}) > 0
          for: 2m
          labels: {severity: warning}
          annotations:
            summary: "{{ or $labels.tenant `A tenant` }} does not accept kvfleet's credential."
            runbook_url: https://github.com/kvfleet/kvfleet/blob/main/docs/troubleshooting.md#kvfleettenantunauthorized
        - alert: KvfleetKubeconfigNotReplaced
          expr: max by (job, tenant) (kvfleet_tenant_status{state="engaged", reason=~"KubeconfigRefused|KubeconfigMissing|ConnectionFailed"}) > 0
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: "{{ or $labels.tenant `A tenant` }} is served with an earlier kubeconfig, which a restart will lose."
            runbook_url: https://github.com/kvfleet/kvfleet/blob/main/docs/troubleshooting.md#kvfleetkubeconfignotreplaced
        - alert: KvfleetContested
          expr: max by (job, tenant) (kvfleet_tenant_status{reason="Contested"}) > 0
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: "{{ or $labels.tenant `A tenant` }} has objects that something else serves too."
            runbook_url: https://github.com/kvfleet/kvfleet/blob/main/docs/troubleshooting.md#kvfleetcontested
        - alert: KvfleetKCCMReturned
          expr: max by (job, tenant) (kvfleet_tenant_status{reason="KCCMReturned"}) > 0
          for: 1m
          labels: {severity: critical}
          annotations:
            summary: "{{ or $labels.tenant `A tenant` }} was taken over by kvfleet, but its cloud-provider-kubevirt runs again."
            runbook_url: https://github.com/kvfleet/kvfleet/blob/main/docs/troubleshooting.md#kvfleetkccmreturned
        - alert: KvfleetTenantUnreachable
          expr: max by (job, tenant) (kvfleet_tenant_staleness_seconds) > 300
          labels: {severity: warning}
          annotations:
            summary: "{{ or $labels.tenant `A tenant` }} has been out of reach for over 5 minutes, so its endpoints do not follow its pods."
            runbook_url: https://github.com/kvfleet/kvfleet/blob/main/docs/troubleshooting.md#kvfleettenantunreachable
        - alert: KvfleetTenantRefused
          expr: max by (job, tenant, reason) (kvfleet_tenant_status{state="refused"}) > 0
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: "{{ or $labels.tenant `A tenant` }} is refused: {{ $labels.reason }}."
            runbook_url: https://github.com/kvfleet/kvfleet/blob/main/docs/troubleshooting.md#kvfleettenantrefused
        - alert: KvfleetTenantThrottled
          expr: max by (job, tenant) (kvfleet_tenant_throttled) > 0
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: "{{ or $labels.tenant `A tenant` }} changes faster than its write limit allows."
            runbook_url: https://github.com/kvfleet/kvfleet/blob/main/docs/troubleshooting.md#kvfleettenantthrottled
        - alert: KvfleetServicesPending
          expr: sum by (job, tenant) (kvfleet_tenant_services_pending) > 0
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: "{{ or $labels.tenant `A tenant` }} has Services that wait for an address ({{ $value }})."
            runbook_url: https://github.com/kvfleet/kvfleet/blob/main/docs/troubleshooting.md#kvfleetservicespending
        - alert: KvfleetServicesDark
          expr: sum by (job, tenant) (kvfleet_tenant_services_dark) > 0
          for: 2m
          labels: {severity: critical}
          annotations:
            summary: "{{ or $labels.tenant `A tenant` }} has Services whose address leads to none of their ready pods ({{ $value }}). See kvfleet services --problems."
            runbook_url: https://github.com/kvfleet/kvfleet/blob/main/docs/troubleshooting.md#kvfleetservicesdark
        - alert: KvfleetAddressConflict
          expr: sum by (job) (kvfleet_address_conflicts) > 0
          for: 1m
          labels: {severity: critical}
          annotations:
            summary: "Load balancers of two tenants have the same address. See kvfleet addresses."
            runbook_url: https://github.com/kvfleet/kvfleet/blob/main/docs/troubleshooting.md#kvfleetaddressconflict
        - alert: KvfleetWritesFailing
          expr: |
            sum by (job) (rate(kvfleet_writes_total{target="infra", result="error"}[5m]))
              / sum by (job) (rate(kvfleet_writes_total{target="infra"}[5m])) > 0.1
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: "{{ $value | humanizePercentage }} of the writes to the infra cluster fail."
            runbook_url: https://github.com/kvfleet/kvfleet/blob/main/docs/troubleshooting.md#kvfleetwritesfailing
        - alert: KvfleetPropagationSlow
          expr: histogram_quantile(0.99, sum by (job, le) (rate(kvfleet_propagation_seconds_bucket[5m]))) > 1
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: "More than 1% of the changes take over a second to reach the infra endpoints."
            runbook_url: https://github.com/kvfleet/kvfleet/blob/main/docs/troubleshooting.md#kvfleetpropagationslow
        - alert: KvfleetPanics
          expr: sum by (job) (increase(kvfleet_panics_total[15m])) > 0
          labels: {severity: warning}
          annotations:
            summary: "kvfleet contained a panic, which is a bug to report."
            runbook_url: https://github.com/kvfleet/kvfleet/blob/main/docs/troubleshooting.md#kvfleetpanics
        - alert: KvfleetConfigNotInForce
          expr: max by (job, reason) (kvfleet_config_problems) > 0
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: "A config file, TenantPolicy or key is not in force: {{ $labels.reason }}."
            runbook_url: https://github.com/kvfleet/kvfleet/blob/main/docs/troubleshooting.md#kvfleetconfignotinforce
