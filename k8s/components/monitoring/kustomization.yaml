# For the Prometheus Operator, and a Grafana that collects dashboards from ConfigMaps.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - podmonitor.yaml
  - rules.yaml
  - ../../../cluster/grafana
patches:
  - target: {kind: NetworkPolicy}
    patch: |-
      - op: add
        path: /spec/ingress/-
        value:
          from:
            - namespaceSelector:
                matchLabels:
                  kubernetes.io/metadata.name: monitoring
          ports:
            - port: distgraph
