# The RayJob becomes a template that never runs. Each night a CronJob starts a copy of it.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - cronjob.yaml
  - access.yaml
configMapGenerator:
  - name: distgraph-nightly
    files: [start_night.py]
patches:
  - target: {kind: RayJob}
    patch: |-
      - {op: add, path: /spec/suspend, value: true}
