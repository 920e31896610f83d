apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: distgraph
spec:
  entrypoint: distgraph train /etc/distgraph/run.yaml cluster.device=cuda
  # After a lost head or driver, the same command runs on a new cluster and resumes.
  backoffLimit: 5
  shutdownAfterJobFinishes: true
  # Each attempt gets half an hour to find its pods, and 8 hours in all: train.deadline comes first.
  preRunningDeadlineSeconds: 1800
  activeDeadlineSeconds: 28800

  # A second submitter would wait for a lost head until the operator's status check timed out,
  # and KubeRay does not retry a job after that.
  submitterConfig:
    backoffLimit: 0
  # This pod outlives the cluster, and holds the job's log.
  submitterPodTemplate:
    metadata: &stable-metadata
      labels: &labels
        app.kubernetes.io/part-of: distgraph
      annotations:
        cluster-autoscaler.kubernetes.io/safe-to-evict: "false"
        karpenter.sh/do-not-disrupt: "true"
    spec:
      serviceAccountName: distgraph
      restartPolicy: Never
      nodeSelector: &stable-nodes
        distgraph/pool: stable
      securityContext: &non-root
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: submitter
          image: distgraph-cpu
          securityContext: &unprivileged
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 1Gi}

  rayClusterSpec:
    rayVersion: 2.61.0
    # The operator makes a random token for each cluster, and keeps it in a Secret.
    authOptions:
      mode: token
    # KubeRay submits a job only when all replicas are ready. So the cluster starts with the fewest
    # workers that can train, and the autoscaler adds the others as spot nodes turn up.
    enableInTreeAutoscaling: true
    autoscalerOptions:
      version: v2
      idleTimeoutSeconds: 300
      securityContext: *unprivileged

    # The driver runs here. With no CPUs to offer, the head gets no shard or worker.
    headGroupSpec:
      resources:
        CPU: "0"
      rayStartParams:
        disable-usage-stats: "true"
        object-store-memory: &object-store "2147483648"
      template:
        metadata: *stable-metadata
        spec:
          serviceAccountName: distgraph
          automountServiceAccountToken: true # for the autoscaler
          restartPolicy: Never
          nodeSelector: *stable-nodes
          securityContext: *non-root
          containers:
            - name: ray
              image: distgraph-cpu
              securityContext: *unprivileged
              resources:
                requests: {cpu: 2, memory: 16Gi, ephemeral-storage: 20Gi}
                limits: {memory: 16Gi}
              ports:
                - {name: gcs-server, containerPort: 6379}
                - {name: dashboard, containerPort: 8265}
                - {name: distgraph, containerPort: 9464}
              env:
                - {name: RAY_USAGE_STATS_ENABLED, value: "0"}
                - {name: RAY_USAGE_STATS_REPORT_URL, value: disabled}
                - {name: RAY_JOB_STOP_WAIT_TIME_S, value: "120"} # time for a checkpoint
              envFrom: &storage
                - secretRef: {name: distgraph-storage, optional: true}
              startupProbe: &startup
                httpGet: &health {path: /api/healthz, port: 52365}
                periodSeconds: 5
                timeoutSeconds: 5
                failureThreshold: 60
              readinessProbe: &readiness
                httpGet: *health
                periodSeconds: 5
                timeoutSeconds: 5
                failureThreshold: 12
              # Slow to give up, because a busy node answers late.
              livenessProbe: &liveness
                httpGet: *health
                periodSeconds: 10
                timeoutSeconds: 10
                failureThreshold: 12
              volumeMounts:
                - &shm-mount {name: shm, mountPath: /dev/shm}
                - &scratch-mount {name: scratch, mountPath: /scratch}
                - {name: config, mountPath: /etc/distgraph, readOnly: true}
          volumes:
            # For Ray's object store and NCCL. What is used counts towards the memory limit.
            - &shm {name: shm, emptyDir: {medium: Memory, sizeLimit: 4Gi}}
            - &scratch {name: scratch, emptyDir: {}}
            - {name: config, configMap: {name: distgraph-run}}

    workerGroupSpecs:
      - groupName: shards
        replicas: 2
        minReplicas: 2
        maxReplicas: 2
        resources:
          CPU: "8"
          shard: "1"
        rayStartParams:
          object-store-memory: *object-store
        template:
          metadata: *stable-metadata
          spec:
            serviceAccountName: distgraph
            restartPolicy: Never
            nodeSelector: *stable-nodes
            securityContext: *non-root
            containers:
              - name: ray
                image: distgraph-cpu
                securityContext: *unprivileged
                resources:
                  requests: {cpu: 8, memory: 32Gi, ephemeral-storage: 50Gi}
                  limits: {memory: 32Gi}
                envFrom: *storage
                startupProbe: *startup
                readinessProbe: *readiness
                livenessProbe: *liveness
                volumeMounts: [*shm-mount, *scratch-mount]
            volumes: [*shm, *scratch]

      - groupName: workers
        replicas: 1
        minReplicas: 1
        maxReplicas: 4
        resources:
          CPU: "6"
          worker: "1"
        rayStartParams:
          object-store-memory: *object-store
        template:
          metadata:
            labels: *labels
          spec:
            serviceAccountName: distgraph
            restartPolicy: Never
            nodeSelector:
              distgraph/pool: spot-gpu
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists}
              - {key: cloud.google.com/gke-spot, operator: Exists}
              - {key: kubernetes.azure.com/scalesetpriority, operator: Exists}
            securityContext: *non-root
            terminationGracePeriodSeconds: 120
            containers:
              - name: ray
                image: distgraph-cuda
                securityContext: *unprivileged
                resources:
                  requests: {cpu: 6, memory: 24Gi, ephemeral-storage: 20Gi}
                  limits: {memory: 24Gi, nvidia.com/gpu: 1}
                envFrom: *storage
                startupProbe: *startup
                readinessProbe: *readiness
                livenessProbe: *liveness
                # The run sees this node drain, checkpoints and goes on without it. The raylet
                # ends once the node is idle. If the head is gone, there is nothing to wait for.
                lifecycle:
                  preStop:
                    exec:
                      command:
                        - bash
                        - -c
                        - >-
                          timeout 30 ray drain-node --reason DRAIN_NODE_REASON_PREEMPTION
                          --reason-message 'The pod is being removed'
                          --deadline-remaining-seconds 110 || exit 0;
                          while pgrep -x raylet >/dev/null; do sleep 1; done
                volumeMounts: [*shm-mount, *scratch-mount]
            volumes: [*shm, *scratch]
