# One run, on any nodes and without GPUs.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: distgraph
resources:
  - ../../base
components:
  - ../../components/monitoring
  - ../../components/cpu
