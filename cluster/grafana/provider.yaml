apiVersion: 1
providers:
  - name: distgraph
    type: file
    options:
      path: /etc/grafana/dashboards
