# The groups of cluster/alerts.yml, which Kustomize cannot include. A test keeps the two equal.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: distgraph
spec:
  groups:
    - name: distgraph
      rules:
        - alert: DistgraphStalled
          expr: >-
            time() - max by (namespace, run) (distgraph_last_progress_timestamp_seconds) > 600
            and on (namespace, run) distgraph_run_state{state="training"} == 1
          for: 1m
          labels: {severity: critical}
          annotations:
            summary: "{{ $labels.run }} has finished no batch for 10 minutes."
            description: Check its log, its shards and the storage. If it is killed, it resumes.

        - alert: DistgraphNonFiniteLoss
          expr: count by (namespace, run) (last_over_time(distgraph_loss[30m]) * 0 != 0)
          labels: {severity: critical}
          annotations:
            summary: "The loss of {{ $labels.run }} is not finite."
            description: The run stops at its last good checkpoint. Lower train.learning_rate.

        - alert: DistgraphWorkersStarved
          expr: >-
            max by (namespace, run) (
            sum without (stage) (rate(distgraph_stage_seconds_total{stage="sample"}[5m]))
            / sum without (stage)
            (rate(distgraph_stage_seconds_total{stage=~"sample|forward|backward|update"}[5m]))
            ) > 0.5
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: "A worker of {{ $labels.run }} waits for batches more than half of the time."
            description: Add shards or CPUs, raise cluster.cache or lower train.fanout.

        - alert: DistgraphCheckpointOld
          expr: >-
            time() - max by (namespace, run) (distgraph_checkpoint_timestamp_seconds) > 1800
            and on (namespace, run) distgraph_run_state{state="training"} == 1
          for: 1m
          labels: {severity: warning}
          annotations:
            summary: "{{ $labels.run }} has committed no checkpoint for 30 minutes."
            description: Check that the output can be written, and train.checkpoint_seconds.

        - alert: DistgraphShardDown
          expr: >-
            max by (namespace, run, shard) (distgraph_shard_up) == 0
            and on (namespace, run) distgraph_run_state{state=~"training|finishing"} == 1
          for: 2m
          labels: {severity: critical}
          annotations:
            summary: "Shard {{ $labels.shard }} of {{ $labels.run }} has been down for 2 minutes."
            description: Ray restarts it once a node for shards has room. Check those nodes.

        - alert: DistgraphRunDown
          expr: >-
            max by (namespace, run) (max_over_time(distgraph_run_state[2h]))
            unless on (namespace, run) distgraph_run_state{state!="failed"} == 1
            unless on (namespace, run) last_over_time(distgraph_run_state{state="finished"}[2h]) == 1
          for: 15m
          labels: {severity: critical}
          annotations:
            summary: "{{ $labels.run }} ended unfinished, and nothing has resumed it for 15 minutes."
            description: Its log gives the cause. The same command resumes it.
