# The driver, on the head, serves the metrics of the whole run.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: distgraph
spec:
  selector:
    matchLabels:
      app.kubernetes.io/part-of: distgraph
      ray.io/node-type: head
  podMetricsEndpoints:
    - port: distgraph
      interval: 15s
