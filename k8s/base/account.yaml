# Give this account access to the buckets, by your cloud's workload identity.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: distgraph
automountServiceAccountToken: false
