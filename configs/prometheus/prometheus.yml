# prometheus --config.file=prometheus.yml, or merge these two sections into your own.
rule_files: [alerts.yml]
scrape_configs:
  - job_name: leakloop
    scrape_interval: 5s
    static_configs:
      - targets: ["127.0.0.1:17825"]
