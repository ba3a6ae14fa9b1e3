# Alert rules for Prometheus and for Mimir's ruler. docs/alerts.md says how they behave, and
# docs/runbook.md what to do when one fires.
#
# A `job` is one deployment: the replicas of one database. They all show the same stored values, so
# rules take `max` across them. They do so with `without`, which keeps a workflow's own labels.
groups:
  - name: otelquorum-runs
    interval: 15s
    # In order: a rule reads what those above it have just recorded.
    rules:
      # Have spans stalled? Only traffic that was steady can stall.

      # Before the first span ever, the silence counts from the daemon's start.
      - record: otelquorum:heard:timestamp
        expr: |
          max by (job) (max_over_time(otelquorum_last_span_timestamp_seconds[5m]))
          or min by (job) (process_start_time_seconds and on (job, instance) otelquorum_database_up == 1)

      # The length of a silence, recorded as it ends.
      - record: otelquorum:silence:seconds
        expr: idelta(otelquorum:heard:timestamp[5m])

      # The present silence, if it is twice the longest of the last day, and traffic had run for an
      # hour or more with no gap of 30 minutes. It ends after 6 hours: it must not hold alerts for ever.
      - record: otelquorum:stall:seconds
        expr: |
          (time() - max by (job) (max_over_time(otelquorum_last_span_timestamp_seconds[5m])) > 1 * 60 < 360 * 60)
          > 2 * (max_over_time(otelquorum:silence:seconds[1d]) < 30 * 60)
          and otelquorum:heard:timestamp - min_over_time(otelquorum:heard:timestamp[1d]) >= 60 * 60

      # Did the runs that fell due in a stall heal when the spans came?

      - record: otelquorum:overdue:runs
        expr: |
          sum by (job, workflow, state) (max by (job, workflow, state, label_set) (
            otelquorum_unacknowledged_runs{state="incomplete"} or otelquorum_runs{state="ready_to_finalize"}
          ))

      # It stands still in a stall, and until the alerts that were held have had their turn.
      - record: otelquorum:overdue_before_stall:runs
        expr: |
          (
            last_over_time(otelquorum:overdue_before_stall:runs[1h])
            and on (job) present_over_time(otelquorum:stall:seconds[20m])
          ) or (
            otelquorum:overdue:runs offset 2m
            unless on (job) present_over_time(otelquorum:stall:seconds[20m])
          )

      - record: otelquorum:healed_after_stall:runs
        expr: |
          (otelquorum:overdue:runs == 0 or otelquorum:overdue:runs == otelquorum:overdue_before_stall:runs)
          and on (job) present_over_time(otelquorum:stall:seconds[20m])
          unless on (job) present_over_time(otelquorum:stall:seconds[5m])

      # Which alarms are news?

      # The last day's alarms, as these rules have seen them. Those that lost spans would also raise
      # wait until a stall would show, and are then held until 5 minutes after it.
      - record: otelquorum:alarm_seen:timestamp
        expr: |
          max without (instance, pod, node) (
            otelquorum_last_alarm_timestamp_seconds{alarm!~"deadline_expired|never_started|never_finalized"}
            or (
              otelquorum_last_alarm_timestamp_seconds{alarm=~"deadline_expired|never_started|never_finalized"} offset 2m
              unless on (job) present_over_time(otelquorum:stall:seconds[5m])
            )
          ) > time() - 1440 * 60

      # An alarm is news for 10 minutes from when it is first seen, however late that is. The rule
      # looks back as far as an alarm can be old, so no outage makes it news twice. A stamp in the
      # future, from a clock that was wrong, must not hide later ones, so it only hides itself.
      # The last clause is for a workflow that gains or loses `severity: critical`: two equal alerts
      # fail a whole rule.
      - record: otelquorum:alarm_new:timestamp
        expr: |
          max without () (last_over_time(otelquorum:alarm_seen:timestamp[10m]))
          unless last_over_time(otelquorum:alarm_seen:timestamp[10m])
            <= on (job, workflow, alarm, branch, label_set) group_left ()
            (max by (job, workflow, alarm, branch, label_set) (max_over_time(otelquorum:alarm_seen:timestamp[1d] offset 10m)) <= time())
          unless last_over_time(otelquorum:alarm_seen:timestamp[10m])
            == last_over_time(otelquorum:alarm_seen:timestamp[1d] offset 10m)
          unless last_over_time(otelquorum:alarm_seen:timestamp{severity=""}[10m])
            == ignoring (severity) last_over_time(otelquorum:alarm_seen:timestamp{severity="critical"}[10m])

      # `settled_at` makes each event an alert of its own. Without it, Alertmanager would say nothing
      # of a second bad run while the first one's alert is open. It also rules out `for`.

      - alert: OtelquorumFalseCompletion
        expr: otelquorum:alarm_new:timestamp{alarm="false_complete"}
        labels: &page
          severity: '{{ or $labels.severity "critical" }}'
          settled_at: "{{ $value | humanizeTimestamp }}"
        annotations:
          summary: "{{ $labels.workflow }} claimed success without {{ or $labels.branch `enough of its optional branches` }}"
          description: A run ended as done, but work that it owed never ran, or ran too late.
          runbook: docs/runbook.md#otelquorumfalsecompletion
          # The URL is looked up and not joined: as a label, it would make an alert for each replica.
          runs: &runs >-
            {{ with printf "topk(1, timestamp(otelquorum_build_info{job=%[1]q})) or on () last_over_time(otelquorum_build_info{job=%[1]q}[1h])" $labels.job | query }}
            {{- . | first | label "url" }}{{ end }}/runs?
            {{- if not (eq $labels.workflow "unknown" "(other)") }}workflow={{ urlquery $labels.workflow }}{{ end }}
            {{- with $labels.alarm }}&state=
            {{- if eq . "deadline_expired" "never_started" }}incomplete
            {{- else if eq . "never_finalized" }}ready_to_finalize
            {{- else }}{{ . }}{{ end }}{{ end }}

      - alert: OtelquorumUnsupportedClaim
        expr: otelquorum:alarm_new:timestamp{alarm=~"incomplete|unverified|uncertain"}
        labels: *page
        annotations:
          summary: "{{ $labels.workflow }} claimed success but is {{ $labels.alarm }}{{ with $labels.branch }}: {{ . }} is not covered{{ end }}"
          description: A run ended as done, but a branch failed, its evidence is weak, or its facts conflict.
          runbook: docs/runbook.md#otelquorumunsupportedclaim
          runs: *runs

      - alert: OtelquorumDeadlineMissed
        expr: |
          otelquorum:alarm_new:timestamp{alarm=~"deadline_expired|never_started"}
          unless on (job, workflow) otelquorum:healed_after_stall:runs{state="incomplete"}
        labels: *page
        annotations:
          summary: "{{ $labels.workflow }} {{ if eq $labels.alarm `never_started` }}did not start on schedule{{ else }}missed its deadline{{ with $labels.branch }} without {{ . }}{{ end }}{{ end }}"
          description: The time is up, the work is not done, and no parent has reported an end.
          runbook: docs/runbook.md#otelquorumdeadlinemissed
          runs: *runs

      - alert: OtelquorumNeverFinalized
        expr: |
          max without (severity) (otelquorum:alarm_new:timestamp{alarm="never_finalized"})
          unless on (job, workflow) otelquorum:healed_after_stall:runs{state="ready_to_finalize"}
        labels:
          severity: warning
          settled_at: "{{ $value | humanizeTimestamp }}"
        annotations:
          summary: "{{ $labels.workflow }} did its work but never ended"
          description: A run's branches are covered, but its parent made no claim by the deadline.
          runbook: docs/runbook.md#otelquorumneverfinalized
          runs: *runs

      - alert: OtelquorumUnsupportedClaimRatio
        expr: |
          max without (instance, pod, node, severity) (
            sum without (state) (increase(otelquorum_unsupported_claims_total[30m]))
            / (sum without (state) (increase(otelquorum_verdicts_total[30m])) >= 100)
          ) > 0.05
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $value | humanizePercentage }} of {{ $labels.workflow }}'s runs claim a success that is not supported"
          description: In the last 30 minutes this was true of over 5% of at least 100 verdicts.
          runbook: docs/runbook.md#otelquorumunsupportedclaimratio
          runs: *runs

      # The second clause is for a series that is born with its first run.
      - alert: OtelquorumBlindRuns
        expr: |
          group without (instance, pod, node, severity) (
            increase(otelquorum_blind_runs_total[1h]) > 0
            or (otelquorum_blind_runs_total > 0 unless last_over_time(otelquorum_blind_runs_total[1d] offset 1h))
          )
        labels:
          severity: warning
        annotations:
          summary: otelquorum does not get all the spans of {{ $labels.workflow }} ({{ $labels.cause }})
          description: In the last hour some of its runs could not be judged in full, so a false completion may go unseen.
          runbook: docs/runbook.md#otelquorumblindruns

      - alert: OtelquorumNoSpans
        expr: otelquorum:stall:seconds
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: No span has reached otelquorum for {{ $value | humanizeDuration }}
          description: Spans were arriving steadily. No false completion can be seen now, and deadline alerts are held.
          runbook: docs/runbook.md#otelquorumnospans

  - name: otelquorum-graph
    rules:
      # The kind is no label of the alert, as it can change while the incident lasts. When all
      # telemetry stops, OtelquorumNoSpans pages.
      - alert: OtelquorumIncident
        expr: max by (job, incident, cause) (otelquorum_incident_start_timestamp_seconds{kind!="telemetry"})
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.cause }} is the cause of an incident, since {{ $value | humanizeTimestamp }}"
          description: The nodes that suffer from it have no alert of their own.
          runbook: docs/runbook.md#otelquorumincident
          incident: >-
            {{ with printf "topk(1, timestamp(otelquorum_build_info{job=%q}))" $labels.job | query }}
            {{- . | first | label "url" }}{{ end }}/incidents/{{ $labels.incident }}

  - name: otelquorum-daemon
    rules:
      # Remote write has no `up`.
      - alert: OtelquorumDown
        expr: |
          (group by (job) (present_over_time(otelquorum_build_info[1d]))
            unless group by (job) (present_over_time(otelquorum_build_info[3m])))
          or absent_over_time(otelquorum_build_info[1d])
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: No otelquorum daemon is reporting
          description: Every replica is down, or its metrics do not get here. No alert about runs can fire.
          runbook: docs/runbook.md#otelquorumdown

      - alert: OtelquorumDatabaseDown
        expr: otelquorum_database_up == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: otelquorum at {{ $labels.instance }} cannot read its database
          description: It judges nothing, and asks senders to retry.
          runbook: docs/runbook.md#otelquorumdatabasedown

      - alert: OtelquorumNotJudging
        expr: max by (job) (otelquorum_judging_delay_seconds) > 60 or max by (job) (otelquorum_set_aside) > 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: otelquorum has facts that it is not judging
          description: They are stored, but a false completion among them raises no alert.
          runbook: docs/runbook.md#otelquorumnotjudging

      - alert: OtelquorumExportsRefused
        expr: sum by (job, cause) (increase(otelquorum_exports_refused_total{cause=~"overload|database|error"}[5m])) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: otelquorum keeps refusing exports ({{ $labels.cause }})
          description: Senders retry these, until their queues fill or they give up.
          runbook: docs/runbook.md#otelquorumexportsrefused

      - alert: OtelquorumExportsLost
        expr: sum by (job, cause) (increase(otelquorum_exports_refused_total{cause=~"malformed|too_large|unauthorized"}[15m])) > 0
        labels:
          severity: warning
        annotations:
          summary: otelquorum refused exports for good ({{ $labels.cause }})
          description: Senders do not retry these, so their facts are lost.
          runbook: docs/runbook.md#otelquorumexportslost

      - alert: OtelquorumShedding
        expr: max by (job, service, cause) (increase(otelquorum_facts_dropped_total{cause!="purged"}[15m])) > 0
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.service }} is over its cap of {{ $labels.cause }}"
          description: The daemon drops facts from this service alone, so some of its runs are not judged.
          runbook: docs/runbook.md#otelquorumshedding

      - alert: OtelquorumIngestLag
        expr: max by (job) (otelquorum_ingest_lag_seconds) > 5 * 60
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Spans reach otelquorum {{ $value | humanizeDuration }} late
          description: Verdicts and their alerts are late too.
          runbook: docs/runbook.md#otelquorumingestlag

      - alert: OtelquorumClockWrong
        expr: abs(otelquorum_clock_seconds - timestamp(otelquorum_clock_seconds)) > 2 * 60
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: The clock of otelquorum at {{ $labels.instance }} is off by {{ $value | humanizeDuration }}
          description: It may expire runs early, or distrust the times of their spans.
          runbook: docs/runbook.md#otelquorumclockwrong

      - alert: OtelquorumPolicyMatchesNothing
        expr: min without (instance, pod, node, severity) (last_over_time(otelquorum_policy_unmatched{branch="(parent)"}[15m])) == 1
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: No span has ever matched the policy of {{ $labels.workflow }}
          description: If this workflow has run, the policy misnames its parent, and its runs are not judged.
          runbook: docs/runbook.md#otelquorumpolicymatchesnothing

      - alert: OtelquorumBadPolicyFile
        expr: otelquorum_policy_ok == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: otelquorum at {{ $labels.instance }} cannot load its settings file
          description: An earlier policy is in force. The daemon will not start again with this file.
          runbook: docs/runbook.md#otelquorumbadpolicyfile

      - alert: OtelquorumWebhookBacklog
        expr: max by (job) (otelquorum_webhook_oldest_pending_seconds) > 10 * 60
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: A notice for otelquorum's webhook has waited {{ $value | humanizeDuration }}
          description: The webhook's receiver is not hearing of bad runs.
          runbook: docs/runbook.md#otelquorumwebhookbacklog

      - alert: OtelquorumNotifyBacklog
        expr: max by (job, destination) (otelquorum_notify_oldest_pending_seconds) > 10 * 60
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: A notification for {{ $labels.destination }} has waited {{ $value | humanizeDuration }}
          description: That destination is not hearing of bad runs.
          runbook: docs/runbook.md#otelquorumnotifybacklog

      - alert: OtelquorumRemoteWriteFailing
        expr: increase(otelquorum_remote_write_failures_total[5m]) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Remote write from otelquorum at {{ $labels.instance }} keeps failing
          description: The target lacks some series or all, so its alerts may not fire.
          runbook: docs/runbook.md#otelquorumremotewritefailing
