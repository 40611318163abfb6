# promtool test rules alerts.test.yaml
# Each alert is quiet at 19 minutes, and fires by 39.
rule_files: [alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - series: aco_sla_state{service="embedder",metric="p99",state="breach"}
        values: 0x20 1x20
      - series: aco_sla_state{service="embedder",metric="p99",state="pass"}
        values: 1x20 0x20
    alert_rule_test:
      - {alertname: AcoSlaBreached, eval_time: 19m}
      - alertname: AcoSlaBreached
        eval_time: 39m
        exp_alerts:
          - exp_labels: {severity: critical, service: embedder, metric: p99, state: breach}
            exp_annotations: {summary: "embedder breaches its p99 limit"}
  - interval: 1m
    input_series:
      - series: aco_incidents_total{trigger="death"}
        values: 0x25 1x15
      - series: aco_incidents_total{trigger="outlier"}
        values: 0+1x40
    alert_rule_test:
      - {alertname: AcoProcessDied, eval_time: 19m}
      - alertname: AcoProcessDied
        eval_time: 39m
        exp_alerts:
          - exp_labels: {severity: warning, trigger: death}
            exp_annotations: {summary: "A watched process ended abruptly; see `aco ls`"}
  - interval: 1m
    input_series:
      - series: aco_step_failures_total{service="embedder",step="request"}
        values: 0+1x20 30+10x20
      - series: aco_step_duration_seconds_count{service="embedder",step="request"}
        values: 0+100x41
    alert_rule_test:
      - {alertname: AcoStepsFailing, eval_time: 19m}
      - alertname: AcoStepsFailing
        eval_time: 39m
        exp_alerts:
          - exp_labels: {severity: warning, service: embedder, step: request}
            exp_annotations: {summary: "Over 5% of request steps in embedder fail"}
  - interval: 1m
    input_series:
      - series: aco_time_lost_seconds_total{service="embedder",cause="cpu_throttling"}
        values: 0+6x20 150+30x20
    alert_rule_test:
      - {alertname: AcoTimeLost, eval_time: 19m}
      - alertname: AcoTimeLost
        eval_time: 39m
        exp_alerts:
          - exp_labels: {severity: warning, service: embedder, cause: cpu_throttling}
            exp_annotations: {summary: "embedder loses over a quarter of a core to cpu_throttling"}
  - interval: 1m
    input_series:
      - series: aco_gpu_throttled_ratio{device="3",reason="thermal"}
        values: 0x20 0.5x20
      - series: aco_gpu_throttled_ratio{device="3",reason="power"}
        values: 1x40
    alert_rule_test:
      - {alertname: AcoGpuTooHot, eval_time: 19m}
      - alertname: AcoGpuTooHot
        eval_time: 39m
        exp_alerts:
          - exp_labels: {severity: warning, device: "3", reason: thermal}
            exp_annotations: {summary: "GPU 3 is throttled by heat"}
  - interval: 1m
    input_series:
      - series: aco_gpu_errors_total{device="1",kind="xid",class="serious"}
        values: 0x25 1x15
      - series: aco_gpu_errors_total{device="2",kind="xid",class="application"}
        values: 0x25 3x15
      - series: aco_gpu_errors_total{device="1",kind="ecc_corrected",class="corrected"}
        values: 0+1x40
    alert_rule_test:
      - {alertname: AcoGpuFault, eval_time: 19m}
      - alertname: AcoGpuFault
        eval_time: 39m
        exp_alerts:
          - exp_labels: {severity: critical, device: "1", kind: xid, class: serious}
            exp_annotations: {summary: "GPU 1 reported a serious error (xid); see `aco top`"}
      - {alertname: AcoGpuProgramFault, eval_time: 19m}
      - alertname: AcoGpuProgramFault
        eval_time: 39m
        exp_alerts:
          - exp_labels: {severity: warning, device: "2", kind: xid, class: application}
            exp_annotations: {summary: "A program faulted on GPU 2; see `aco top`"}
  - interval: 1m
    input_series:
      - series: up{job="aco"}
        values: 1x10 0 1x9 0x20
    alert_rule_test:
      - {alertname: AcoDown, eval_time: 19m}
      - alertname: AcoDown
        eval_time: 39m
        exp_alerts:
          - exp_labels: {severity: warning, job: aco}
            exp_annotations: {summary: "aco-collect does not answer"}
  - interval: 1m
    input_series:
      - series: aco_dropped_records_total{cause="rings_full"}
        values: 0x5 9x15 10+50x20
    alert_rule_test:
      - {alertname: AcoDroppingRecords, eval_time: 19m}
      - alertname: AcoDroppingRecords
        eval_time: 39m
        exp_alerts:
          - exp_labels: {severity: info, cause: rings_full}
            exp_annotations: {summary: "aco drops records: rings_full"}
  - interval: 1m
    input_series:
      - series: aco_daemon_failures_total{task="freeze"}
        values: 0x25 1x15
    alert_rule_test:
      - {alertname: AcoTaskFailing, eval_time: 19m}
      - alertname: AcoTaskFailing
        eval_time: 39m
        exp_alerts:
          - exp_labels: {severity: info, task: freeze}
            exp_annotations: {summary: "aco-collect failed at freeze; see its log"}
  - interval: 1m
    input_series:
      - series: aco_stuck_steps{service="chat"}
        values: 0x25 2x15
    alert_rule_test:
      - {alertname: AcoStepsStuck, eval_time: 19m}
      - alertname: AcoStepsStuck
        eval_time: 39m
        exp_alerts:
          - exp_labels: {severity: critical, service: chat}
            exp_annotations: {summary: "Steps of chat are stuck; see `aco top`"}
  - interval: 1m
    input_series:
      - series: aco_incidents_total{trigger="memory"}
        values: 0x25 1x15
    alert_rule_test:
      - {alertname: AcoMemoryNearLimit, eval_time: 19m}
      - alertname: AcoMemoryNearLimit
        eval_time: 39m
        exp_alerts:
          - exp_labels: {severity: warning, trigger: memory}
            exp_annotations: {summary: "A watched process is near its cgroup's memory limit; see `aco top`"}
  - interval: 1m
    input_series:
      - series: aco_queue_seconds_sum{service="chat"}
        values: 0+1x20 28+8x20
      - series: aco_time_to_first_token_seconds_sum{service="chat"}
        values: 0+10x41
    alert_rule_test:
      - {alertname: AcoRequestsQueueing, eval_time: 19m}
      - alertname: AcoRequestsQueueing
        eval_time: 39m
        exp_alerts:
          - exp_labels: {severity: warning, service: chat}
            exp_annotations: {summary: "Requests of chat spend most of their time to first token in the queue"}
  - interval: 1m
    input_series:
      - series: aco_preemptions_total{service="chat"}
        values: 0+1x20 40+20x20
      - series: aco_step_duration_seconds_count{service="chat"}
        values: 0+100x41
    alert_rule_test:
      - {alertname: AcoRequestsPreempted, eval_time: 19m}
      - alertname: AcoRequestsPreempted
        eval_time: 39m
        exp_alerts:
          - exp_labels: {severity: warning, service: chat}
            exp_annotations: {summary: "chat preempts requests; its KV cache is too small for the load"}
