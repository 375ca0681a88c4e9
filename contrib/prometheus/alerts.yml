# Alert rules for floodwall. They expect the scrape job to be called `floodwall`.
groups:
  - name: floodwall
    rules:
      - alert: FloodwallUnderAttack
        expr: floodwall_under_attack == 1
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} is refusing a flood; run `floodwall top` there"

      - alert: FloodwallAgentDown
        expr: up{job="floodwall"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "The agent on {{ $labels.instance }} does not answer; its filter may still be on"

      - alert: FloodwallDetached
        expr: floodwall_interface_attached == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.interface }} on {{ $labels.instance }} is not filtered"

      - alert: FloodwallNotReady
        expr: floodwall_ready == 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "The policy or lists on {{ $labels.instance }} are not in force; see `floodwall status`"

      - alert: FloodwallPolicyOutdated
        expr: floodwall_policy_outdated == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} runs an older policy than its file; see `floodwall check`"

      - alert: FloodwallFeedStale
        expr: floodwall_feed_stale == 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Feed {{ $labels.feed }} on {{ $labels.instance }} is stale; see `floodwall feed list`"

      # The other tables are meant to turn over in a flood.
      - alert: FloodwallTableTooSmall
        expr: rate(floodwall_table_evictions_total{table=~"opened-flows|bans"}[5m]) > 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Raise `tables.{{ $labels.table }}` on {{ $labels.instance }}"
