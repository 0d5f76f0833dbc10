# prometheus.yml
rule_files:
- /etc/prometheus/alerts.yml
scrape_configs:
- job_name: sparkform
  scheme: http
  scrape_interval: 15s
  authorization:
    type: Bearer
    credentials_file: /etc/prometheus/key
  http_sd_configs:
  - url: http://gateway:4000/metrics?targets
    refresh_interval: 15s
    authorization:
      type: Bearer
      credentials_file: /etc/prometheus/key
