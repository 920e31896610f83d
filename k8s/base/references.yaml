# The ConfigMap's name ends in a hash of run.yaml, so a new config never reaches a running job.
# Kustomize must be told where Ray's resources hold that name.
nameReference:
  - kind: ConfigMap
    fieldSpecs:
      - kind: RayJob
        path: spec/rayClusterSpec/headGroupSpec/template/spec/volumes/configMap/name
      - kind: RayCluster
        path: spec/headGroupSpec/template/spec/volumes/configMap/name
