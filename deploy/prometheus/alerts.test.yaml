# promtool test rules alerts.test.yaml
#
# Every series has a sample a minute, from time 0. `_x4` is four minutes with none.
rule_files: [alerts.yaml]
evaluation_interval: 1m

tests:
  - name: The first false completion fires once for all replicas, with a link
    interval: 1m
    input_series:
      - series: otelquorum_last_alarm_timestamp_seconds{job="q", instance="a", pod="a", workflow="R&D \"é\"", alarm="false_complete", branch="scan", team="red"}
        values: _x5 290x30
      - series: otelquorum_last_alarm_timestamp_seconds{job="q", instance="b", pod="b", workflow="R&D \"é\"", alarm="false_complete", branch="scan", team="red"}
        values: _x6 290x30
      - &daemon
        series: otelquorum_build_info{job="q", instance="a", url="https://q.example"}
        values: 1x60
      - series: otelquorum_build_info{job="staging", instance="c", url="https://staging.example"}
        values: 1x60
    alert_rule_test:
      - {eval_time: 4m, alertname: OtelquorumFalseCompletion}
      - eval_time: 5m
        alertname: OtelquorumFalseCompletion
        exp_alerts: &first
          - exp_labels: {job: q, workflow: R&D "é", alarm: false_complete, branch: scan, team: red, severity: critical, settled_at: "1970-01-01 00:04:50 +0000 UTC"}
            exp_annotations:
              summary: R&D "é" claimed success without scan
              description: A run ended as done, but work that it owed never ran, or ran too late.
              runbook: docs/runbook.md#otelquorumfalsecompletion
              runs: https://q.example/runs?workflow=R%26D+%22%C3%A9%22&state=false_complete
      - {eval_time: 14m, alertname: OtelquorumFalseCompletion, exp_alerts: *first}
      - {eval_time: 15m, alertname: OtelquorumFalseCompletion}
      - {eval_time: 5m, alertname: OtelquorumUnsupportedClaim}

  - name: Each event fires for ten minutes, whatever outage comes before, during or after
    interval: 1m
    input_series:
      # A restart under another name, while the alert fires.
      - series: otelquorum_last_alarm_timestamp_seconds{job="q", instance="a", workflow="restart", alarm="false_complete"}
        values: _x5 290 290 stale
      - series: otelquorum_last_alarm_timestamp_seconds{job="q", instance="b", workflow="restart", alarm="false_complete"}
        values: _x10 290x1500
      - series: otelquorum_last_alarm_timestamp_seconds{job="q", workflow="down just after", alarm="false_complete"}
        values: _x5 290 stale _x10 290x1500
      - series: otelquorum_last_alarm_timestamp_seconds{job="q", workflow="down for ten minutes", alarm="false_complete"}
        values: _x5 290x20 stale _x10 290x1500
      - series: otelquorum_last_alarm_timestamp_seconds{job="q", workflow="down for most of a day", alarm="false_complete"}
        values: _x5 290 stale _x1420 290x100
      - series: otelquorum_last_alarm_timestamp_seconds{job="q", workflow="down for over a day", alarm="false_complete"}
        values: _x5 290 stale _x1460 290x50
      - series: otelquorum_last_alarm_timestamp_seconds{job="q", workflow="learnt hours late", alarm="false_complete"}
        values: _x300 290x1200
      - series: otelquorum_last_alarm_timestamp_seconds{job="q", workflow="clock ahead", alarm="false_complete"}
        values: _x5 3000x1500
      - series: otelquorum_last_alarm_timestamp_seconds{job="q", workflow="new team", alarm="false_complete", team="red"}
        values: _x5 290x20 stale
      - series: otelquorum_last_alarm_timestamp_seconds{job="q", workflow="new team", alarm="false_complete", team="blue"}
        values: _x26 290x1500
      - series: otelquorum_last_alarm_timestamp_seconds{job="q", workflow="new severity", alarm="false_complete"}
        values: _x5 290 290 stale
      - series: otelquorum_last_alarm_timestamp_seconds{job="q", workflow="new severity", alarm="false_complete", severity="critical"}
        values: _x7 290x1500
      # Older than a day when it is first seen: history, not news.
      - series: otelquorum_last_alarm_timestamp_seconds{job="q", workflow="old", alarm="false_complete"}
        values: _x1450 290x50
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertname="OtelquorumFalseCompletion"}[2d]) != 10
        eval_time: 25h
      - expr: count by (workflow) (count_over_time(ALERTS{alertname="OtelquorumFalseCompletion"}[2d]))
        eval_time: 25h
        exp_samples:
          - {labels: '{workflow="restart"}', value: 1}
          - {labels: '{workflow="down just after"}', value: 1}
          - {labels: '{workflow="down for ten minutes"}', value: 1}
          - {labels: '{workflow="down for most of a day"}', value: 1}
          - {labels: '{workflow="down for over a day"}', value: 1}
          - {labels: '{workflow="learnt hours late"}', value: 1}
          - {labels: '{workflow="clock ahead"}', value: 1}
          - {labels: '{workflow="new team"}', value: 1}
          - {labels: '{workflow="new severity"}', value: 1}

  - name: A second event is a new alert, during the first, just after it, or in an outage
    interval: 1m
    input_series:
      - series: otelquorum_last_alarm_timestamp_seconds{job="q", workflow="during", alarm="false_complete"}
        values: 0x3 240x60
      - series: otelquorum_last_alarm_timestamp_seconds{job="q", workflow="just after", alarm="false_complete"}
        values: 0x10 660x60
      - series: otelquorum_last_alarm_timestamp_seconds{job="q", workflow="in an outage", alarm="false_complete"}
        values: 0x14 stale _x30 1200x20
    promql_expr_test:
      - expr: sum by (workflow, settled_at) (count_over_time(ALERTS{alertname="OtelquorumFalseCompletion"}[2h]))
        eval_time: 1h
        exp_samples:
          - {labels: '{workflow="during", settled_at="1970-01-01 00:00:00 +0000 UTC"}', value: 4}
          - {labels: '{workflow="during", settled_at="1970-01-01 00:04:00 +0000 UTC"}', value: 10}
          - {labels: '{workflow="just after", settled_at="1970-01-01 00:00:00 +0000 UTC"}', value: 10}
          - {labels: '{workflow="just after", settled_at="1970-01-01 00:11:00 +0000 UTC"}', value: 10}
          - {labels: '{workflow="in an outage", settled_at="1970-01-01 00:00:00 +0000 UTC"}', value: 10}
          - {labels: '{workflow="in an outage", settled_at="1970-01-01 00:20:00 +0000 UTC"}', value: 10}

  - name: Events with no pause between them fire all the time
    interval: 1m
    input_series:
      - series: otelquorum_last_alarm_timestamp_seconds{job="q", workflow="w", alarm="false_complete"}
        values: 0+60x30
      - series: otelquorum_last_alarm_timestamp_seconds{job="q", workflow="w", alarm="deadline_expired"}
        values: 0+60x30
    promql_expr_test:
      - expr: sum by (alertname) (count_over_time(ALERTS{workflow="w", alertstate="firing"}[1h]))
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="OtelquorumFalseCompletion"}', value: 31}
          - {labels: '{alertname="OtelquorumDeadlineMissed"}', value: 29}

  - name: Other unsupported claims fire, at the workflow's own severity
    interval: 1m
    input_series:
      - series: otelquorum_last_alarm_timestamp_seconds{job="q", workflow="w", alarm="unverified", branch="scan", severity="info"}
        values: _ 60x20
      - series: otelquorum_last_alarm_timestamp_seconds{job="q", workflow="unknown", alarm="uncertain"}
        values: _ 60x20
      # The link outlives the daemon.
      - series: otelquorum_build_info{job="q", instance="a", url="https://q.example"}
        values: 1 1 stale
    alert_rule_test:
      - {eval_time: 0m, alertname: OtelquorumUnsupportedClaim}
      - eval_time: 9m
        alertname: OtelquorumUnsupportedClaim
        exp_alerts:
          - exp_labels: {job: q, workflow: w, alarm: unverified, branch: scan, severity: info, settled_at: &minute "1970-01-01 00:01:00 +0000 UTC"}
            exp_annotations:
              summary: "w claimed success but is unverified: scan is not covered"
              description: A run ended as done, but a branch failed, its evidence is weak, or its facts conflict.
              runbook: docs/runbook.md#otelquorumunsupportedclaim
              runs: https://q.example/runs?workflow=w&state=unverified
          - exp_labels: {job: q, workflow: unknown, alarm: uncertain, severity: critical, settled_at: *minute}
            exp_annotations:
              summary: unknown claimed success but is uncertain
              description: A run ended as done, but a branch failed, its evidence is weak, or its facts conflict.
              runbook: docs/runbook.md#otelquorumunsupportedclaim
              runs: https://q.example/runs?&state=uncertain
      - {eval_time: 9m, alertname: OtelquorumFalseCompletion}

  - name: Deadlines fire for users of the API alone
    interval: 1m
    input_series:
      - *daemon
      - series: otelquorum_last_alarm_timestamp_seconds{job="q", workflow="w", alarm="deadline_expired", branch="scan"}
        values: _ 60x20
      - series: otelquorum_last_alarm_timestamp_seconds{job="q", workflow="nightly", alarm="never_started"}
        values: _ 60x20
      - series: otelquorum_last_alarm_timestamp_seconds{job="q", workflow="w", alarm="never_finalized", severity="critical"}
        values: _ 60x20
    alert_rule_test:
      - {eval_time: 2m, alertname: OtelquorumDeadlineMissed}
      - eval_time: 3m
        alertname: OtelquorumDeadlineMissed
        exp_alerts:
          - exp_labels: {job: q, workflow: w, alarm: deadline_expired, branch: scan, severity: critical, settled_at: *minute}
            exp_annotations:
              summary: w missed its deadline without scan
              description: The time is up, the work is not done, and no parent has reported an end.
              runbook: docs/runbook.md#otelquorumdeadlinemissed
              runs: https://q.example/runs?workflow=w&state=incomplete
          - exp_labels: {job: q, workflow: nightly, alarm: never_started, severity: critical, settled_at: *minute}
            exp_annotations:
              summary: nightly did not start on schedule
              description: The time is up, the work is not done, and no parent has reported an end.
              runbook: docs/runbook.md#otelquorumdeadlinemissed
              runs: https://q.example/runs?workflow=nightly&state=incomplete
      - eval_time: 3m
        alertname: OtelquorumNeverFinalized
        exp_alerts:
          - exp_labels: {job: q, workflow: w, alarm: never_finalized, severity: warning, settled_at: *minute}
            exp_annotations:
              summary: w did its work but never ended
              description: A run's branches are covered, but its parent made no claim by the deadline.
              runbook: docs/runbook.md#otelquorumneverfinalized
              runs: https://q.example/runs?workflow=w&state=ready_to_finalize
      - {eval_time: 13m, alertname: OtelquorumDeadlineMissed}
      - {eval_time: 13m, alertname: OtelquorumNeverFinalized}

  # Spans stop at 70m and return at 100m. Runs fall due at 71m, and some heal at 102m.
  - name: A stall holds deadlines, and then fires for the runs that did not heal
    interval: 1m
    input_series:
      - series: otelquorum_last_span_timestamp_seconds{job="q"}
        values: 0+60x70 4200x10 stale _ 4200x15 6000+60x40 # with a restart
      - series: otelquorum_last_alarm_timestamp_seconds{job="q", workflow="still bad", alarm="deadline_expired"}
        values: &due _x71 4260x70
      - series: otelquorum_unacknowledged_runs{job="q", workflow="still bad", state="incomplete"}
        values: 0x70 2x30 1x40
      - {series: 'otelquorum_last_alarm_timestamp_seconds{job="q", workflow="healed", alarm="deadline_expired"}', values: *due}
      - series: otelquorum_unacknowledged_runs{job="q", workflow="healed", state="incomplete"}
        values: 0x70 2x30 0x40
      - {series: 'otelquorum_last_alarm_timestamp_seconds{job="q", workflow="healed, with old bad runs", alarm="deadline_expired"}', values: *due}
      - series: otelquorum_unacknowledged_runs{job="q", workflow="healed, with old bad runs", state="incomplete"}
        values: 7x70 9x30 7x40
      - {series: 'otelquorum_last_alarm_timestamp_seconds{job="q", workflow="old runs closed", alarm="deadline_expired"}', values: *due}
      - series: otelquorum_unacknowledged_runs{job="q", workflow="old runs closed", state="incomplete"}
        values: 7x70 8x10 1x60
      - {series: 'otelquorum_last_alarm_timestamp_seconds{job="q", workflow="born in the stall", alarm="deadline_expired"}', values: *due}
      - series: otelquorum_unacknowledged_runs{job="q", workflow="born in the stall", state="incomplete"}
        values: _x71 1x70
      - {series: 'otelquorum_last_alarm_timestamp_seconds{job="q", workflow="claimed", alarm="never_finalized"}', values: *due}
      - series: otelquorum_runs{job="q", workflow="claimed", state="ready_to_finalize"}
        values: 0x70 1x30 0x40
      - {series: 'otelquorum_last_alarm_timestamp_seconds{job="q", workflow="unclaimed", alarm="never_finalized"}', values: *due}
      - series: otelquorum_runs{job="q", workflow="unclaimed", state="ready_to_finalize"}
        values: 0x70 1x70
      - {series: 'otelquorum_last_alarm_timestamp_seconds{job="q", workflow="not held", alarm="false_complete"}', values: *due}
      - {series: 'otelquorum_last_alarm_timestamp_seconds{job="other", workflow="another job", alarm="deadline_expired"}', values: *due}
    alert_rule_test:
      - {eval_time: 77m, alertname: OtelquorumNoSpans}
      - eval_time: 83m
        alertname: OtelquorumNoSpans
        exp_alerts:
          - exp_labels: {job: q, severity: critical}
            exp_annotations:
              summary: No span has reached otelquorum for 13m 0s
              description: Spans were arriving steadily. No false completion can be seen now, and deadline alerts are held.
              runbook: docs/runbook.md#otelquorumnospans
      - {eval_time: 100m, alertname: OtelquorumNoSpans}
    promql_expr_test:
      - expr: &minutes_fired sum by (workflow) (count_over_time(ALERTS{workflow!=""}[1d]))
        eval_time: 102m
        exp_samples:
          - {labels: '{workflow="not held"}', value: 10}
          - {labels: '{workflow="another job"}', value: 10}
      - expr: *minutes_fired
        eval_time: 140m
        exp_samples:
          - {labels: '{workflow="not held"}', value: 10}
          - {labels: '{workflow="another job"}', value: 10}
          - {labels: '{workflow="still bad"}', value: 10}
          - {labels: '{workflow="old runs closed"}', value: 10}
          - {labels: '{workflow="born in the stall"}', value: 10}
          - {labels: '{workflow="unclaimed"}', value: 10}

  - name: A stall that never ends holds deadlines for six hours
    interval: 1m
    input_series:
      - series: otelquorum_last_span_timestamp_seconds{job="q"}
        values: 0+60x70 4200x400
      - series: otelquorum_last_alarm_timestamp_seconds{job="q", workflow="w", alarm="deadline_expired"}
        values: _x80 4800x400
      - series: otelquorum_unacknowledged_runs{job="q", workflow="w", state="incomplete"}
        values: 0x79 1x400
    promql_expr_test:
      - expr: &firing count by (alertname) (ALERTS{job="q", alertstate="firing"})
        eval_time: 429m
        exp_samples: [{labels: '{alertname="OtelquorumNoSpans"}', value: 1}]
      - expr: *firing
        eval_time: 436m
        exp_samples: [{labels: '{alertname="OtelquorumDeadlineMissed"}', value: 1}]

  - name: Traffic that comes and goes never stalls
    interval: 1m
    input_series:
      - series: otelquorum_last_span_timestamp_seconds{job="nightly, for two hours"}
        values: -50000x59 3600+60x120 10800x1319 90000+60x120 97200x100
      - series: otelquorum_last_span_timestamp_seconds{job="first night"}
        values: _x60 3600+60x120 10800x1600
      - {series: 'process_start_time_seconds{job="first night", instance="a"}', values: 0x1720}
      - {series: 'otelquorum_database_up{job="first night", instance="a"}', values: 1x1720}
      - series: otelquorum_last_span_timestamp_seconds{job="a short trial"}
        values: 0+60x40 2400x1700
      - series: otelquorum_last_span_timestamp_seconds{job="every 20 minutes"}
        values: 0x19 1200x19 2400x19 3600x19 4800x19 6000x24 7500x19 stale
      - {series: 'process_start_time_seconds{job="API alone", instance="a"}', values: 0x1720}
      - {series: 'otelquorum_database_up{job="API alone", instance="a"}', values: 1x1720}
    promql_expr_test:
      - {expr: "count_over_time(otelquorum:stall:seconds[2d])", eval_time: 1720m}

  - name: A dead daemon is not a stall
    interval: 1m
    input_series:
      - {series: 'otelquorum_last_span_timestamp_seconds{job="q"}', values: 0+60x70}
      - {series: 'otelquorum_build_info{job="q"}', values: 1x70}
    promql_expr_test:
      - expr: count by (alertname) (count_over_time(ALERTS{alertstate="firing"}[1d]))
        eval_time: 100m
        exp_samples: [{labels: '{alertname="OtelquorumDown"}', value: 1}]

  - name: The ratio needs a busy workflow, and counts replicas once
    interval: 1m
    input_series:
      - *daemon
      - {series: 'otelquorum_verdicts_total{job="q", instance="a", workflow="busy", state="complete", severity="info"}', values: 0+9x60}
      - {series: 'otelquorum_verdicts_total{job="q", instance="a", workflow="busy", state="unverified", severity="info"}', values: 0+1x60}
      - {series: 'otelquorum_unsupported_claims_total{job="q", instance="a", workflow="busy", state="unverified", severity="info"}', values: 0+1x60}
      - {series: 'otelquorum_verdicts_total{job="q", instance="a", workflow="sound", state="complete"}', values: 0+100x60}
      - {series: 'otelquorum_unsupported_claims_total{job="q", instance="a", workflow="sound", state="unverified"}', values: 0+1x60}
      - {series: 'otelquorum_verdicts_total{job="q", instance="a", workflow="quiet", state="unverified"}', values: 0+2x60}
      - {series: 'otelquorum_verdicts_total{job="q", instance="b", workflow="quiet", state="unverified"}', values: 0+2x60}
      - {series: 'otelquorum_unsupported_claims_total{job="q", instance="a", workflow="quiet", state="unverified"}', values: 0+2x60}
      - {series: 'otelquorum_unsupported_claims_total{job="q", instance="b", workflow="quiet", state="unverified"}', values: 0+2x60}
    alert_rule_test:
      - {eval_time: 9m, alertname: OtelquorumUnsupportedClaimRatio}
      - eval_time: 50m
        alertname: OtelquorumUnsupportedClaimRatio
        exp_alerts:
          - exp_labels: {job: q, workflow: busy, severity: critical}
            exp_annotations:
              summary: 10% of busy's runs claim a success that is not supported
              description: In the last 30 minutes this was true of over 5% of at least 100 verdicts.
              runbook: docs/runbook.md#otelquorumunsupportedclaimratio
              runs: https://q.example/runs?workflow=busy

  - name: A deployment is down when its last replica is, scraped or pushing
    interval: 1m
    input_series:
      - {series: 'otelquorum_build_info{job="pushed", instance="a"}', values: 1x10}
      - {series: 'otelquorum_build_info{job="scraped", instance="a"}', values: 1x10 stale}
      - {series: 'otelquorum_build_info{job="one left", instance="a"}', values: 1x10}
      - {series: 'otelquorum_build_info{job="one left", instance="b"}', values: 1x30}
      - {series: 'otelquorum_build_info{job="restarted", instance="a"}', values: 1x10 stale _x2 1x20}
    alert_rule_test:
      - {eval_time: 14m, alertname: OtelquorumDown}
      - eval_time: 16m
        alertname: OtelquorumDown
        exp_alerts:
          - exp_labels: {job: pushed, severity: critical}
            exp_annotations: &down
              summary: No otelquorum daemon is reporting
              description: Every replica is down, or its metrics do not get here. No alert about runs can fire.
              runbook: docs/runbook.md#otelquorumdown
          - {exp_labels: {job: scraped, severity: critical}, exp_annotations: *down}

  - name: A daemon that never reported is down
    interval: 1m
    alert_rule_test:
      - eval_time: 2m
        alertname: OtelquorumDown
        exp_alerts: [{exp_labels: {severity: critical}, exp_annotations: *down}]

  - name: The database is down for more than a moment
    interval: 1m
    input_series:
      - {series: 'otelquorum_database_up{job="q", instance="a"}', values: 1 0 0 1 1 0x5}
    alert_rule_test:
      - {eval_time: 2m, alertname: OtelquorumDatabaseDown}
      - eval_time: 7m
        alertname: OtelquorumDatabaseDown
        exp_alerts:
          - exp_labels: {job: q, instance: a, severity: critical}
            exp_annotations:
              summary: otelquorum at a cannot read its database
              description: It judges nothing, and asks senders to retry.
              runbook: docs/runbook.md#otelquorumdatabasedown

  - name: Refusals that are retried must last, and one that is not fires at once
    interval: 1m
    input_series:
      - {series: 'otelquorum_exports_refused_total{job="q", instance="a", cause="overload"}', values: 0+1x30}
      - {series: 'otelquorum_exports_refused_total{job="q", instance="a", cause="database"}', values: 0x4 50x30}
      - {series: 'otelquorum_exports_refused_total{job="q", instance="a", cause="shutdown"}', values: 0+1x30}
      - {series: 'otelquorum_exports_refused_total{job="q", instance="a", cause="unauthorized"}', values: 0x4 1x30}
    alert_rule_test:
      - {eval_time: 9m, alertname: OtelquorumExportsRefused}
      - eval_time: 16m
        alertname: OtelquorumExportsRefused
        exp_alerts:
          - exp_labels: {job: q, cause: overload, severity: warning}
            exp_annotations:
              summary: otelquorum keeps refusing exports (overload)
              description: Senders retry these, until their queues fill or they give up.
              runbook: docs/runbook.md#otelquorumexportsrefused
      - eval_time: 5m
        alertname: OtelquorumExportsLost
        exp_alerts:
          - exp_labels: {job: q, cause: unauthorized, severity: warning}
            exp_annotations:
              summary: otelquorum refused exports for good (unauthorized)
              description: Senders do not retry these, so their facts are lost.
              runbook: docs/runbook.md#otelquorumexportslost
      - {eval_time: 25m, alertname: OtelquorumExportsLost}

  - name: Shedding fires, and replays of purged runs do not
    interval: 1m
    input_series:
      - {series: 'otelquorum_facts_dropped_total{job="q", instance="a", service="bot", cause="open_runs"}', values: 0x4 9x30}
      - {series: 'otelquorum_facts_dropped_total{job="q", instance="b", service="bot", cause="open_runs"}', values: 0x4 9x30}
      - {series: 'otelquorum_facts_dropped_total{job="q", instance="a", service="bot", cause="purged"}', values: 0+1x30}
    alert_rule_test:
      - eval_time: 5m
        alertname: OtelquorumShedding
        exp_alerts:
          - exp_labels: {job: q, service: bot, cause: open_runs, severity: warning}
            exp_annotations:
              summary: bot is over its cap of open_runs
              description: The daemon drops facts from this service alone, so some of its runs are not judged.
              runbook: docs/runbook.md#otelquorumshedding
      - {eval_time: 25m, alertname: OtelquorumShedding}

  - name: Lag, a webhook's backlog, a bad file and failing pushes must last
    interval: 1m
    input_series:
      - {series: 'otelquorum_ingest_lag_seconds{job="q", instance="a"}', values: 1200x10 5x9 600x20}
      - {series: 'otelquorum_webhook_oldest_pending_seconds{job="q", instance="a"}', values: 0+60x40}
      - {series: 'otelquorum_notify_oldest_pending_seconds{job="q", destination="slack"}', values: 0+60x40}
      - {series: 'otelquorum_policy_ok{job="q", instance="a"}', values: 1 0 0 1x20 0x20}
      - {series: 'otelquorum_remote_write_failures_total{job="q", instance="a"}', values: 0+1x5 5x14 6+1x20}
    alert_rule_test:
      - {eval_time: 18m, alertname: OtelquorumIngestLag}
      - eval_time: 40m
        alertname: OtelquorumIngestLag
        exp_alerts:
          - exp_labels: {job: q, severity: warning}
            exp_annotations:
              summary: Spans reach otelquorum 10m 0s late
              description: Verdicts and their alerts are late too.
              runbook: docs/runbook.md#otelquorumingestlag
      - {eval_time: 12m, alertname: OtelquorumWebhookBacklog}
      - eval_time: 40m
        alertname: OtelquorumWebhookBacklog
        exp_alerts:
          - exp_labels: {job: q, severity: warning}
            exp_annotations:
              summary: A notice for otelquorum's webhook has waited 40m 0s
              description: The webhook's receiver is not hearing of bad runs.
              runbook: docs/runbook.md#otelquorumwebhookbacklog
      - {eval_time: 12m, alertname: OtelquorumNotifyBacklog}
      - eval_time: 40m
        alertname: OtelquorumNotifyBacklog
        exp_alerts:
          - exp_labels: {job: q, destination: slack, severity: warning}
            exp_annotations:
              summary: A notification for slack has waited 40m 0s
              description: That destination is not hearing of bad runs.
              runbook: docs/runbook.md#otelquorumnotifybacklog
      - {eval_time: 2m, alertname: OtelquorumBadPolicyFile}
      - eval_time: 40m
        alertname: OtelquorumBadPolicyFile
        exp_alerts:
          - exp_labels: {job: q, instance: a, severity: warning}
            exp_annotations:
              summary: otelquorum at a cannot load its settings file
              description: An earlier policy is in force. The daemon will not start again with this file.
              runbook: docs/runbook.md#otelquorumbadpolicyfile
      - {eval_time: 18m, alertname: OtelquorumRemoteWriteFailing}
      - eval_time: 40m
        alertname: OtelquorumRemoteWriteFailing
        exp_alerts:
          - exp_labels: {job: q, instance: a, severity: warning}
            exp_annotations:
              summary: Remote write from otelquorum at a keeps failing
              description: The target lacks some series or all, so its alerts may not fire.
              runbook: docs/runbook.md#otelquorumremotewritefailing

  - name: Work that stays due or set aside fires, and a backlog after a start does not
    interval: 1m
    input_series:
      - {series: 'otelquorum_judging_delay_seconds{job="q", instance="a"}', values: 900x2 0x8 0+60x10 0x20}
      - {series: 'otelquorum_set_aside{job="q", instance="a"}', values: 0x29 1x11}
    alert_rule_test:
      - {eval_time: 6m, alertname: OtelquorumNotJudging}
      - &not_judging
        eval_time: 21m
        alertname: OtelquorumNotJudging
        exp_alerts:
          - exp_labels: {job: q, severity: critical}
            exp_annotations:
              summary: otelquorum has facts that it is not judging
              description: They are stored, but a false completion among them raises no alert.
              runbook: docs/runbook.md#otelquorumnotjudging
      - {<<: *not_judging, eval_time: 40m}

  - name: A parent that no span matches fires after an hour, through a restart
    interval: 1m
    input_series:
      - {series: 'otelquorum_policy_unmatched{job="q", instance="a", workflow="typo", branch="(parent)", team="red"}', values: 1x30 stale}
      - {series: 'otelquorum_policy_unmatched{job="q", instance="b", workflow="typo", branch="(parent)", team="red"}', values: _x40 1x30}
      - {series: 'otelquorum_policy_unmatched{job="q", instance="b", workflow="w", branch="(parent)"}', values: 1x50 0x20}
      - {series: 'otelquorum_policy_unmatched{job="q", instance="b", workflow="w", branch="rare"}', values: 1x70}
    alert_rule_test:
      - {eval_time: 59m, alertname: OtelquorumPolicyMatchesNothing}
      - eval_time: 61m
        alertname: OtelquorumPolicyMatchesNothing
        exp_alerts:
          - exp_labels: {job: q, workflow: typo, branch: (parent), team: red, severity: warning}
            exp_annotations:
              summary: No span has ever matched the policy of typo
              description: If this workflow has run, the policy misnames its parent, and its runs are not judged.
              runbook: docs/runbook.md#otelquorumpolicymatchesnothing

  - name: A stamp from a clock that was a day ahead hides no later alarm
    interval: 1m
    input_series:
      - series: otelquorum_last_alarm_timestamp_seconds{job="q", workflow="pay", alarm="false_complete"}
        values: _x2 86500x27 1790x29 3590x60
    promql_expr_test:
      - expr: sum by (settled_at) (count_over_time(ALERTS{alertname="OtelquorumFalseCompletion"}[2h]))
        eval_time: 2h
        exp_samples:
          - {labels: '{settled_at="1970-01-02 00:01:40 +0000 UTC"}', value: 10}
          - {labels: '{settled_at="1970-01-01 00:29:50 +0000 UTC"}', value: 10}
          - {labels: '{settled_at="1970-01-01 00:59:50 +0000 UTC"}', value: 10}

  - name: Sampled runs give one warning for their workflow, for an hour after the last
    interval: 1m
    input_series:
      - {series: 'otelquorum_blind_runs_total{job="q", instance="a", workflow="w", cause="sampled"}', values: 0x4 20+20x9 200x200}
      - {series: 'otelquorum_blind_runs_total{job="q", instance="b", workflow="w", cause="sampled"}', values: _x5 20+20x9 200x200}
    alert_rule_test:
      - {eval_time: 4m, alertname: OtelquorumBlindRuns}
      - eval_time: 30m
        alertname: OtelquorumBlindRuns
        exp_alerts:
          - exp_labels: {job: q, workflow: w, cause: sampled, severity: warning}
            exp_annotations:
              summary: otelquorum does not get all the spans of w (sampled)
              description: In the last hour some of its runs could not be judged in full, so a false completion may go unseen.
              runbook: docs/runbook.md#otelquorumblindruns
      - {eval_time: 80m, alertname: OtelquorumBlindRuns}

  - name: A clock that stays wrong
    interval: 1m
    input_series:
      - {series: 'otelquorum_clock_seconds{job="q", instance="a"}', values: 0+60x19 4800+60x30}
    alert_rule_test:
      - {eval_time: 25m, alertname: OtelquorumClockWrong}
      - eval_time: 31m
        alertname: OtelquorumClockWrong
        exp_alerts:
          - exp_labels: {job: q, instance: a, severity: warning}
            exp_annotations:
              summary: The clock of otelquorum at a is off by 1h 0m 0s
              description: It may expire runs early, or distrust the times of their spans.
              runbook: docs/runbook.md#otelquorumclockwrong

  - name: an incident is one alert, across replicas and changes of kind, until it ends
    interval: 1m
    input_series:
      - series: otelquorum_build_info{job="q", instance="a", url="http://q"}
        values: 1x30
      - series: otelquorum_incident_start_timestamp_seconds{job="q", instance="a", incident="i1", cause="service:cart", kind="failing"}
        values: 60x3 stale
      - series: otelquorum_incident_start_timestamp_seconds{job="q", instance="a", incident="i1", cause="service:cart", kind="silent"}
        values: _x4 60x5 stale
      - series: otelquorum_incident_start_timestamp_seconds{job="q", instance="b", incident="i1", cause="service:cart", kind="silent"}
        values: _x4 60x5 stale
      - series: otelquorum_incident_start_timestamp_seconds{job="q", instance="a", incident="i2", cause="external:telemetry-path", kind="telemetry"}
        values: 60x30
    alert_rule_test:
      - eval_time: 4m
        alertname: OtelquorumIncident
        exp_alerts:
          - exp_labels: {job: q, incident: i1, cause: "service:cart", severity: critical}
            exp_annotations:
              summary: service:cart is the cause of an incident, since 1970-01-01 00:01:00 +0000 UTC
              description: The nodes that suffer from it have no alert of their own.
              runbook: docs/runbook.md#otelquorumincident
              incident: http://q/incidents/i1
      - {eval_time: 12m, alertname: OtelquorumIncident}
