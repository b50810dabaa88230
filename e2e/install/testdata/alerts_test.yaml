# Unit tests of config/monitoring/alerts.yaml, for "promtool test rules". Samples are a minute apart.
rule_files: [rules.yaml]
tests:
  - name: one replica is enough, and none is not
    interval: 1m
    input_series:
      - {series: 'kvfleet_build_info{job="k", instance="a"}', values: 1x5 stale}
      - {series: 'kvfleet_build_info{job="k", instance="b"}', values: 1x20 stale}
    alert_rule_test:
      - {alertname: KvfleetDown, eval_time: 24m}
      - alertname: KvfleetDown
        eval_time: 27m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: "No kvfleet replica can be scraped, so endpoints may not follow pods and migrations."
              runbook_url: https://github.com/kvfleet/kvfleet/blob/main/docs/troubleshooting.md#kvfleetdown
  - name: a handover is not an outage
    interval: 1m
    input_series:
      - {series: 'kvfleet_shards{job="k", instance="a"}', values: 16x20}
      - {series: 'kvfleet_shards{job="k", instance="b"}', values: 16x20}
      - {series: 'kvfleet_shards_owned{job="k", instance="a"}', values: 8x20}
      - {series: 'kvfleet_shards_owned{job="k", instance="b"}', values: 8 8 8 0 0 8 8 8 5x10}
    alert_rule_test:
      - {alertname: KvfleetShardsUnowned, eval_time: 4m}
      - alertname: KvfleetShardsUnowned
        eval_time: 11m
        exp_alerts:
          - exp_labels: {job: k, severity: critical}
            exp_annotations:
              summary: "No replica serves the tenants of 3 shards."
              runbook_url: https://github.com/kvfleet/kvfleet/blob/main/docs/troubleshooting.md#kvfleetshardsunowned
  - name: a resource that one replica cannot watch
    interval: 1m
    input_series:
      - {series: 'kvfleet_resource_stale{job="k", instance="a", resource="pods"}', values: 0x4 1x10}
      - {series: 'kvfleet_resource_stale{job="k", instance="b", resource="pods"}', values: 0 1 0x12}
    alert_rule_test:
      - {alertname: KvfleetResourceStale, eval_time: 5m}
      - alertname: KvfleetResourceStale
        eval_time: 7m
        exp_alerts:
          - exp_labels: {job: k, instance: a, resource: pods, severity: critical}
            exp_annotations:
              summary: "a cannot watch pods, so it acts on old knowledge."
              runbook_url: https://github.com/kvfleet/kvfleet/blob/main/docs/troubleshooting.md#kvfleetresourcestale
  - name: one silent watch is enough
    interval: 1m
    input_series:
      - {series: 'kvfleet_silent_watches_total{job="k", target="tenant"}', values: 0x4 1x30}
      - {series: 'kvfleet_silent_watches_total{job="k", target="infra"}', values: 0x35}
    alert_rule_test:
      - {alertname: KvfleetWatchesSilent, eval_time: 25m}
      - alertname: KvfleetWatchesSilent
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: k, target: tenant, severity: warning}
            exp_annotations:
              summary: "A watch of the tenant side went silent, and held changes back for up to 3 minutes."
              runbook_url: https://github.com/kvfleet/kvfleet/blob/main/docs/troubleshooting.md#kvfleetwatchessilent
  - name: a restore is told for a quarter of an hour
    interval: 1m
    input_series:
      - {series: 'kvfleet_restores_total{job="k", target="infra"}', values: 0x4 8x30}
    alert_rule_test:
      - {alertname: KvfleetServerRestored, eval_time: 25m}
      - alertname: KvfleetServerRestored
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: k, target: infra, severity: warning}
            exp_annotations:
              summary: "An API server of the infra side went back in time, and was read again."
              runbook_url: https://github.com/kvfleet/kvfleet/blob/main/docs/troubleshooting.md#kvfleetserverrestored
  - name: a credential that is refused
    interval: 1m
    input_series:
      - {series: 'kvfleet_tenant_status{job="k", tenant="a/b", state="unreachable", reason="Unauthorized"}', values: 1x10}
      - {series: 'kvfleet_tenant_status{job="k", tenant="a/c", state="unreachable", reason="ConnectionFailed"}', values: 1x10}
    alert_rule_test:
      - {alertname: KvfleetTenantUnauthorized, eval_time: 1m}
      - alertname: KvfleetTenantUnauthorized
        eval_time: 3m
        exp_alerts:
          - exp_labels: {job: k, tenant: a/b, severity: warning}
            exp_annotations:
              summary: "a/b does not accept kvfleet's credential."
              runbook_url: https://github.com/kvfleet/kvfleet/blob/main/docs/troubleshooting.md#kvfleettenantunauthorized
  - name: only tenants that still use an earlier kubeconfig
    interval: 1m
    input_series:
      - {series: 'kvfleet_tenant_status{job="k", tenant="a/b", state="engaged", reason="KubeconfigRefused"}', values: 1x10}
      - {series: 'kvfleet_tenant_status{job="k", tenant="a/c", state="connecting", reason="KubeconfigMissing"}', values: 1x10}
    alert_rule_test:
      - {alertname: KvfleetKubeconfigNotReplaced, eval_time: 4m}
      - alertname: KvfleetKubeconfigNotReplaced
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: k, tenant: a/b, severity: warning}
            exp_annotations:
              summary: "a/b is served with an earlier kubeconfig, which a restart will lose."
              runbook_url: https://github.com/kvfleet/kvfleet/blob/main/docs/troubleshooting.md#kvfleetkubeconfignotreplaced
  - name: a contest that lasts
    interval: 1m
    input_series:
      - {series: 'kvfleet_tenant_status{job="k", tenant="a/b", state="engaged", reason="Contested"}', values: 1x10}
    alert_rule_test:
      - {alertname: KvfleetContested, eval_time: 4m}
      - alertname: KvfleetContested
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: k, tenant: a/b, severity: warning}
            exp_annotations:
              summary: "a/b has objects that something else serves too."
              runbook_url: https://github.com/kvfleet/kvfleet/blob/main/docs/troubleshooting.md#kvfleetcontested
  - name: a cloud controller that came back, and not one that never left
    interval: 1m
    input_series:
      - {series: 'kvfleet_tenant_status{job="k", tenant="a/b", state="standby", reason="KCCMReturned"}', values: _x5 1x10}
      - {series: 'kvfleet_tenant_status{job="k", tenant="a/c", state="standby", reason="KCCMRunning"}', values: 1x15}
    alert_rule_test:
      - {alertname: KvfleetKCCMReturned, eval_time: 5m}
      - alertname: KvfleetKCCMReturned
        eval_time: 7m
        exp_alerts:
          - exp_labels: {job: k, tenant: a/b, severity: critical}
            exp_annotations:
              summary: "a/b was taken over by kvfleet, but its cloud-provider-kubevirt runs again."
              runbook_url: https://github.com/kvfleet/kvfleet/blob/main/docs/troubleshooting.md#kvfleetkccmreturned
  - name: only the stale tenant is named
    interval: 1m
    input_series:
      - {series: 'kvfleet_tenant_staleness_seconds{job="k", tenant="a/down"}', values: 0+60x10}
      - {series: 'kvfleet_tenant_staleness_seconds{job="k", tenant="a/up"}', values: 0x10}
    alert_rule_test:
      - {alertname: KvfleetTenantUnreachable, eval_time: 5m}
      - alertname: KvfleetTenantUnreachable
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: k, tenant: a/down, severity: warning}
            exp_annotations:
              summary: "a/down has been out of reach for over 5 minutes, so its endpoints do not follow its pods."
              runbook_url: https://github.com/kvfleet/kvfleet/blob/main/docs/troubleshooting.md#kvfleettenantunreachable
  - name: a refused tenant is named with its reason
    interval: 1m
    input_series:
      - {series: 'kvfleet_tenant_status{job="k", tenant="a/b", state="refused", reason="KubeconfigRefused"}', values: 1x20}
      - {series: 'kvfleet_tenant_status{job="k", tenant="a/c", state="engaged", reason="KubeconfigRefused"}', values: 1x20}
    alert_rule_test:
      - {alertname: KvfleetTenantRefused, eval_time: 9m}
      - alertname: KvfleetTenantRefused
        eval_time: 11m
        exp_alerts:
          - exp_labels: {job: k, tenant: a/b, reason: KubeconfigRefused, severity: warning}
            exp_annotations:
              summary: "a/b is refused: KubeconfigRefused."
              runbook_url: https://github.com/kvfleet/kvfleet/blob/main/docs/troubleshooting.md#kvfleettenantrefused
  - name: a burst passes, and a flood does not
    interval: 1m
    input_series:
      - {series: 'kvfleet_tenant_throttled{job="k", tenant="a/flood"}', values: 1x20}
      - {series: 'kvfleet_tenant_throttled{job="k", tenant="a/burst"}', values: 1x5 0x15}
    alert_rule_test:
      - {alertname: KvfleetTenantThrottled, eval_time: 14m}
      - alertname: KvfleetTenantThrottled
        eval_time: 16m
        exp_alerts:
          - exp_labels: {job: k, tenant: a/flood, severity: warning}
            exp_annotations:
              summary: "a/flood changes faster than its write limit allows."
              runbook_url: https://github.com/kvfleet/kvfleet/blob/main/docs/troubleshooting.md#kvfleettenantthrottled
  - name: only a long wait for an address counts
    interval: 1m
    input_series:
      - {series: 'kvfleet_tenant_services_pending{job="k", tenant="a/b"}', values: 2x20}
      - {series: 'kvfleet_tenant_services_pending{job="k", tenant="a/c"}', values: 1x5 0x15}
    alert_rule_test:
      - {alertname: KvfleetServicesPending, eval_time: 14m}
      - alertname: KvfleetServicesPending
        eval_time: 16m
        exp_alerts:
          - exp_labels: {job: k, tenant: a/b, severity: warning}
            exp_annotations:
              summary: "a/b has Services that wait for an address (2)."
              runbook_url: https://github.com/kvfleet/kvfleet/blob/main/docs/troubleshooting.md#kvfleetservicespending
  - name: conflicts and tenants' errors do not count
    interval: 1m
    input_series:
      - {series: 'kvfleet_writes_total{job="k", target="infra", result="success"}', values: 0+40x50}
      - {series: 'kvfleet_writes_total{job="k", target="infra", result="conflict"}', values: 0+20x50}
      - {series: 'kvfleet_writes_total{job="k", target="infra", result="error"}', values: 0x20 20+20x29}
      - {series: 'kvfleet_writes_total{job="k", target="tenant", result="error"}', values: 0+500x50}
    alert_rule_test:
      - {alertname: KvfleetWritesFailing, eval_time: 20m}
      - alertname: KvfleetWritesFailing
        eval_time: 40m
        exp_alerts:
          - exp_labels: {job: k, severity: warning}
            exp_annotations:
              summary: "25% of the writes to the infra cluster fail."
              runbook_url: https://github.com/kvfleet/kvfleet/blob/main/docs/troubleshooting.md#kvfleetwritesfailing
  - name: one slow change in 200 passes, and one in 20 does not
    interval: 1m
    input_series:
      - {series: 'kvfleet_propagation_seconds_bucket{job="k", le="1"}', values: 0+199x20 4170+190x29}
      - {series: 'kvfleet_propagation_seconds_bucket{job="k", le="5"}', values: 0+200x50}
      - {series: 'kvfleet_propagation_seconds_bucket{job="k", le="+Inf"}', values: 0+200x50}
    alert_rule_test:
      - {alertname: KvfleetPropagationSlow, eval_time: 20m}
      - alertname: KvfleetPropagationSlow
        eval_time: 45m
        exp_alerts:
          - exp_labels: {job: k, severity: warning}
            exp_annotations:
              summary: "More than 1% of the changes take over a second to reach the infra endpoints."
              runbook_url: https://github.com/kvfleet/kvfleet/blob/main/docs/troubleshooting.md#kvfleetpropagationslow
  - name: only a new panic counts
    interval: 1m
    input_series:
      - {series: 'kvfleet_panics_total{job="k"}', values: 3x20 4x5}
    alert_rule_test:
      - {alertname: KvfleetPanics, eval_time: 20m}
      - alertname: KvfleetPanics
        eval_time: 22m
        exp_alerts:
          - exp_labels: {job: k, severity: warning}
            exp_annotations:
              summary: "kvfleet contained a panic, which is a bug to report."
              runbook_url: https://github.com/kvfleet/kvfleet/blob/main/docs/troubleshooting.md#kvfleetpanics
  - name: a Service that stays dark pages, and a short gap does not
    interval: 1m
    input_series:
      - {series: 'kvfleet_tenant_services_dark{job="k", tenant="a/b"}', values: 0x9 1 0x8 2x10}
      - {series: 'kvfleet_tenant_services_dark{job="k", tenant="a/c"}', values: 0x30}
    alert_rule_test:
      - {alertname: KvfleetServicesDark, eval_time: 9m}
      - {alertname: KvfleetServicesDark, eval_time: 10m}
      - alertname: KvfleetServicesDark
        eval_time: 23m
        exp_alerts:
          - exp_labels: {job: k, tenant: a/b, severity: critical}
            exp_annotations:
              summary: "a/b has Services whose address leads to none of their ready pods (2). See kvfleet services --problems."
              runbook_url: https://github.com/kvfleet/kvfleet/blob/main/docs/troubleshooting.md#kvfleetservicesdark
  - name: a bad file counts once it lasts, on any one replica
    interval: 1m
    input_series:
      - {series: 'kvfleet_config_problems{job="k", instance="a", reason="FileInvalid"}', values: 1x2 0x6 1x10 0x5}
      - {series: 'kvfleet_config_problems{job="k", instance="b", reason="FileInvalid"}', values: 0x26}
      - {series: 'kvfleet_config_problems{job="k", instance="a", reason="RestartNeeded"}', values: 0x26}
    alert_rule_test:
      - {alertname: KvfleetConfigNotInForce, eval_time: 2m}
      - alertname: KvfleetConfigNotInForce
        eval_time: 16m
        exp_alerts:
          - exp_labels: {job: k, reason: FileInvalid, severity: warning}
            exp_annotations:
              summary: "A config file, TenantPolicy or key is not in force: FileInvalid."
              runbook_url: https://github.com/kvfleet/kvfleet/blob/main/docs/troubleshooting.md#kvfleetconfignotinforce
      - {alertname: KvfleetConfigNotInForce, eval_time: 23m}
  - name: a scrape without credentials names no tenant, and still alerts
    interval: 1m
    input_series:
      - {series: 'kvfleet_tenant_status{job="k", state="unreachable", reason="Unauthorized"}', values: 2x10}
    alert_rule_test:
      - alertname: KvfleetTenantUnauthorized
        eval_time: 3m
        exp_alerts:
          - exp_labels: {job: k, severity: warning}
            exp_annotations:
              summary: "A tenant does not accept kvfleet's credential."
              runbook_url: https://github.com/kvfleet/kvfleet/blob/main/docs/troubleshooting.md#kvfleettenantunauthorized
  - name: one address for two tenants, seen by any one replica
    interval: 1m
    input_series:
      - {series: 'kvfleet_address_conflicts{job="k", instance="a"}', values: 0x4 1x10}
      - {series: 'kvfleet_address_conflicts{job="k", instance="b"}', values: 0x15}
    alert_rule_test:
      - {alertname: KvfleetAddressConflict, eval_time: 5m}
      - alertname: KvfleetAddressConflict
        eval_time: 7m
        exp_alerts:
          - exp_labels: {job: k, severity: critical}
            exp_annotations:
              summary: "Load balancers of two tenants have the same address. See kvfleet addresses."
              runbook_url: https://github.com/kvfleet/kvfleet/blob/main/docs/troubleshooting.md#kvfleetaddressconflict
