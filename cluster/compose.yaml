# Prometheus on 127.0.0.1:9090 and Grafana on 127.0.0.1:3000, for the runs on this machine:
#   mkdir -p ~/.cache/distgraph/prometheus
#   read -rs GRAFANA_PASSWORD && export GRAFANA_PASSWORD
#   docker compose -f cluster/compose.yaml up -d
#
# Runs listen on the host's loopback, which a container reaches only from the host's network.
name: distgraph
services:
  prometheus:
    image: prom/prometheus:v3.5.0
    network_mode: host
    restart: unless-stopped
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --web.listen-address=127.0.0.1:9090
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./alerts.yml:/etc/prometheus/alerts.yml:ro
      - type: bind
        source: ${DISTGRAPH_CACHE:-${XDG_CACHE_HOME:-${HOME}/.cache}/distgraph}/prometheus
        target: /etc/prometheus/targets
        read_only: true
        # Docker would make it as root, and runs could then not list themselves.
        bind: {create_host_path: false}
      - prometheus:/prometheus

  grafana:
    image: grafana/grafana:12.1.0
    network_mode: host
    restart: unless-stopped
    environment:
      GF_SERVER_HTTP_ADDR: 127.0.0.1
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?Choose a password for the user admin}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/distgraph.json
      # Each of these would contact another address.
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_NEWS_NEWS_FEED_ENABLED: "false"
      GF_PLUGINS_PLUGIN_ADMIN_ENABLED: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
      GF_PLUGINS_PUBLIC_KEY_RETRIEVAL_DISABLED: "true"
      GF_SECURITY_DISABLE_GRAVATAR: "true"
      GF_SNAPSHOTS_EXTERNAL_ENABLED: "false"
    volumes:
      - ./grafana/datasource.yaml:/etc/grafana/provisioning/datasources/distgraph.yaml:ro
      - ./grafana/provider.yaml:/etc/grafana/provisioning/dashboards/distgraph.yaml:ro
      - ./grafana/distgraph.json:/etc/grafana/dashboards/distgraph.json:ro
      - grafana:/var/lib/grafana

volumes:
  prometheus:
  grafana:
