apiVersion: v1
kind: Namespace
metadata:
  name: distgraph
  labels:
    pod-security.kubernetes.io/enforce: restricted
