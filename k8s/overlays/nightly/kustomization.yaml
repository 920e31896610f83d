# The gpu overlay's run, every night.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: distgraph
resources:
  - ../../base
components:
  - ../../components/monitoring
  - ../../components/nightly
