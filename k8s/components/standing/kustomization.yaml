# A RayCluster takes the RayJob's place, and its cluster spec. List this component last.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - raycluster.yaml
replacements:
  - source: {kind: RayJob, fieldPath: spec.rayClusterSpec}
    targets:
      - select: {kind: RayCluster}
        fieldPaths: [spec]
patches:
  # No GPU is held between jobs.
  - target: {kind: RayJob}
    patch: |-
      - {op: replace, path: /spec/rayClusterSpec/workerGroupSpecs/1/replicas, value: 0}
      - {op: replace, path: /spec/rayClusterSpec/workerGroupSpecs/1/minReplicas, value: 0}
      - op: add
        path: /metadata/annotations/config.kubernetes.io~1local-config
        value: "true"
