# Ray's token does not cover torch's rendezvous, gloo or NCCL, so only the job's pods get in.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: distgraph
spec:
  podSelector: &job
    matchLabels:
      app.kubernetes.io/part-of: distgraph
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector: *job
    # The operator asks the head how the job is doing.
    - from:
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: kuberay
      ports:
        - port: dashboard
