# Scrapes every run on this machine. compose.yaml mounts the folder in which runs list themselves.
# Without Compose, link it:
#   mkdir -p ~/.cache/distgraph/prometheus && ln -s ~/.cache/distgraph/prometheus cluster/targets
#   prometheus --config.file=cluster/prometheus.yml --web.listen-address=127.0.0.1:9090
global:
  scrape_interval: 2s
  evaluation_interval: 15s
rule_files:
  - alerts.yml
scrape_configs:
  - job_name: distgraph
    file_sd_configs:
      - files: [targets/*.json]
        refresh_interval: 2s
