# The cluster of the gpu overlay without its job, kept up for `ray job submit`.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: distgraph
resources:
  - ../../base
components:
  - ../../components/monitoring
  - ../../components/standing
