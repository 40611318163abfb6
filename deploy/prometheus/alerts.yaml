groups:
  - name: aco
    rules:
      - alert: AcoSlaBreached
        expr: aco_sla_state{state="breach"} == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.service }} breaches its {{ $labels.metric }} limit"
      - alert: AcoProcessDied
        expr: increase(aco_incidents_total{trigger="death"}[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "A watched process ended abruptly; see `aco ls`"
      - alert: AcoStepsStuck
        expr: aco_stuck_steps > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Steps of {{ $labels.service }} are stuck; see `aco top`"
      - alert: AcoMemoryNearLimit
        expr: increase(aco_incidents_total{trigger="memory"}[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "A watched process is near its cgroup's memory limit; see `aco top`"
      - alert: AcoRequestsQueueing
        expr: rate(aco_queue_seconds_sum[5m]) / rate(aco_time_to_first_token_seconds_sum[5m]) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Requests of {{ $labels.service }} spend most of their time to first token in the queue"
      - alert: AcoRequestsPreempted
        expr: rate(aco_preemptions_total[5m]) / rate(aco_step_duration_seconds_count[5m]) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.service }} preempts requests; its KV cache is too small for the load"
      - alert: AcoStepsFailing
        expr: rate(aco_step_failures_total[5m]) / rate(aco_step_duration_seconds_count[5m]) > 0.05
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Over 5% of {{ $labels.step }} steps in {{ $labels.service }} fail"
      - alert: AcoTimeLost
        expr: rate(aco_time_lost_seconds_total[5m]) > 0.25
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.service }} loses over a quarter of a core to {{ $labels.cause }}"
      - alert: AcoGpuTooHot
        expr: avg_over_time(aco_gpu_throttled_ratio{reason="thermal"}[5m]) > 0.1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "GPU {{ $labels.device }} is throttled by heat"
      - alert: AcoGpuFault
        expr: increase(aco_gpu_errors_total{class="serious"}[15m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "GPU {{ $labels.device }} reported a serious error ({{ $labels.kind }}); see `aco top`"
      - alert: AcoGpuProgramFault
        expr: increase(aco_gpu_errors_total{class="application"}[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "A program faulted on GPU {{ $labels.device }}; see `aco top`"
      - alert: AcoDown
        expr: up{job="aco"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "aco-collect does not answer"
      - alert: AcoDroppingRecords
        expr: rate(aco_dropped_records_total[5m]) > 0
        for: 10m
        labels: {severity: info}
        annotations:
          summary: "aco drops records: {{ $labels.cause }}"
      - alert: AcoTaskFailing
        expr: increase(aco_daemon_failures_total[15m]) > 0
        labels: {severity: info}
        annotations:
          summary: "aco-collect failed at {{ $labels.task }}; see its log"
