global:
  scrape_interval: 5s
  evaluation_interval: 5s

rule_files: [/etc/prometheus/alerts.yaml]

# The alert rules expect job names that begin with "lakefront-".
scrape_configs:
  - job_name: lakefront-router
    static_configs:
      - targets: ["router:8080"]
  - job_name: lakefront-node
    static_configs:
      - targets: ["node1:8080", "node2:8080", "node3:8080"]
