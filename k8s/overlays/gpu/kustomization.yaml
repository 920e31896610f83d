# One run: shards on stable CPU nodes, and workers on spot GPUs.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: distgraph
resources:
  - ../../base
components:
  - ../../components/monitoring
