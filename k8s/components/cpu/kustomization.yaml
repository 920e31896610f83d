# For a Kubernetes cluster without GPUs or node pools: any pod may run on any node.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: RayJob}
    patch: |-
      - op: replace
        path: /spec/entrypoint
        value: distgraph train /etc/distgraph/run.yaml cluster.device=cpu
      - op: replace
        path: /spec/rayClusterSpec/workerGroupSpecs/1/template/spec/containers/0/image
        value: distgraph-cpu
      - op: remove
        path: /spec/rayClusterSpec/workerGroupSpecs/1/template/spec/containers/0/resources/limits/nvidia.com~1gpu
      - {op: remove, path: /spec/rayClusterSpec/workerGroupSpecs/1/template/spec/tolerations/0}
      - {op: remove, path: /spec/rayClusterSpec/workerGroupSpecs/1/template/spec/nodeSelector}
      - {op: remove, path: /spec/rayClusterSpec/workerGroupSpecs/0/template/spec/nodeSelector}
      - {op: remove, path: /spec/rayClusterSpec/headGroupSpec/template/spec/nodeSelector}
      - {op: remove, path: /spec/submitterPodTemplate/spec/nodeSelector}
