apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: distgraph
resources:
  - namespace.yaml
  - account.yaml
  - network.yaml
  - rayjob.yaml
configMapGenerator:
  - name: distgraph-run
    files: [run.yaml]
configurations:
  - references.yaml
