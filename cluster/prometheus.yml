# Scrapes the workers of the runs named below:
#   prometheus --config.file=cluster/prometheus.yml --web.listen-address=127.0.0.1:9090
scrape_configs:
  - job_name: distgraph
    scrape_interval: 2s
    file_sd_configs:
      # Each worker lists its address in OUTPUT/prometheus while it runs. Only the file name
      # may hold a wildcard, so add a line for each output.
      - refresh_interval: 2s
        files:
          - ../runs/demo/prometheus/*.json
          - ../runs/dblp/prometheus/*.json
          - ../runs/imdb/prometheus/*.json
