apiVersion: batch/v1
kind: CronJob
metadata:
  name: distgraph-nightly
spec:
  schedule: 0 1 * * *
  timeZone: Etc/UTC
  startingDeadlineSeconds: 3600
  concurrencyPolicy: Forbid
  # A night's RayJob and its log go when the Job that started it does.
  successfulJobsHistoryLimit: 7
  jobTemplate:
    spec:
      backoffLimit: 4
      activeDeadlineSeconds: 1800
      template:
        spec:
          serviceAccountName: distgraph-nightly
          restartPolicy: Never
          securityContext:
            runAsNonRoot: true
            runAsUser: 1000
            runAsGroup: 1000
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: start-night
              image: distgraph-cpu
              command: [python, /opt/nightly/start_night.py]
              args:
                - --hours=6
                - --template=distgraph
                - --config=/etc/distgraph/run.yaml
                - --account=/var/run/secrets/kubernetes.io/serviceaccount
              env:
                - name: JOB_NAME
                  valueFrom:
                    fieldRef: {fieldPath: "metadata.labels['batch.kubernetes.io/job-name']"}
                - name: JOB_UID
                  valueFrom:
                    fieldRef: {fieldPath: "metadata.labels['batch.kubernetes.io/controller-uid']"}
              securityContext:
                allowPrivilegeEscalation: false
                capabilities: {drop: [ALL]}
              resources:
                requests: {cpu: 100m, memory: 128Mi}
                limits: {memory: 128Mi}
              volumeMounts:
                - {name: script, mountPath: /opt/nightly, readOnly: true}
                - {name: config, mountPath: /etc/distgraph, readOnly: true}
          volumes:
            - {name: script, configMap: {name: distgraph-nightly}}
            - {name: config, configMap: {name: distgraph-run}}
