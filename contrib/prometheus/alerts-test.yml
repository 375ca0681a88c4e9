# promtool test rules alerts-test.yml
rule_files: [alerts.yml]

tests:
  - interval: 1m
    input_series:
      - { series: 'floodwall_under_attack{instance="a"}', values: 0 0 1x20 }
    alert_rule_test:
      - { alertname: FloodwallUnderAttack, eval_time: 1m }
      - alertname: FloodwallUnderAttack
        eval_time: 2m
        exp_alerts:
          - exp_labels: { instance: a, severity: warning }
            exp_annotations: { summary: "a is refusing a flood; run `floodwall top` there" }

  - interval: 1m
    input_series:
      - { series: 'up{job="floodwall",instance="a"}', values: 1 0x20 }
    alert_rule_test:
      - { alertname: FloodwallAgentDown, eval_time: 2m }
      - alertname: FloodwallAgentDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: { instance: a, severity: critical, job: floodwall }
            exp_annotations: { summary: "The agent on a does not answer; its filter may still be on" }

  - interval: 1m
    input_series:
      - { series: 'floodwall_interface_attached{instance="a",interface="eth0"}', values: 1 0x20 }
    alert_rule_test:
      - { alertname: FloodwallDetached, eval_time: 1m }
      - alertname: FloodwallDetached
        eval_time: 2m
        exp_alerts:
          - exp_labels: { instance: a, severity: critical, interface: eth0 }
            exp_annotations: { summary: "eth0 on a is not filtered" }

  - interval: 1m
    input_series:
      - { series: 'floodwall_ready{instance="a"}', values: 1 0x20 }
    alert_rule_test:
      - { alertname: FloodwallNotReady, eval_time: 5m }
      - alertname: FloodwallNotReady
        eval_time: 6m
        exp_alerts:
          - exp_labels: { instance: a, severity: critical }
            exp_annotations: { summary: "The policy or lists on a are not in force; see `floodwall status`" }

  - interval: 1m
    input_series:
      - { series: 'floodwall_policy_outdated{instance="a"}', values: 0 1x20 }
    alert_rule_test:
      - { alertname: FloodwallPolicyOutdated, eval_time: 5m }
      - alertname: FloodwallPolicyOutdated
        eval_time: 6m
        exp_alerts:
          - exp_labels: { instance: a, severity: warning }
            exp_annotations: { summary: "a runs an older policy than its file; see `floodwall check`" }

  - interval: 1m
    input_series:
      - { series: 'floodwall_feed_stale{instance="a",feed="drop"}', values: 0 1x20 }
    alert_rule_test:
      - { alertname: FloodwallFeedStale, eval_time: 10m }
      - alertname: FloodwallFeedStale
        eval_time: 11m
        exp_alerts:
          - exp_labels: { instance: a, severity: warning, feed: drop }
            exp_annotations: { summary: "Feed drop on a is stale; see `floodwall feed list`" }

  - interval: 1m
    input_series:
      - { series: 'floodwall_table_evictions_total{instance="a",table="bans"}', values: 0+600x20 }
      - { series: 'floodwall_table_evictions_total{instance="a",table="buckets"}', values: 0+600x20 }
    alert_rule_test:
      - { alertname: FloodwallTableTooSmall, eval_time: 10m }
      - alertname: FloodwallTableTooSmall
        eval_time: 15m
        exp_alerts:
          - exp_labels: { instance: a, severity: warning, table: bans }
            exp_annotations: { summary: "Raise `tables.bans` on a" }
