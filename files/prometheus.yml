# For inventories/team.yaml. The gateway of its own host serves the metrics of the whole fleet.
global:
  scrape_interval: 15s
scrape_configs:
  - job_name: sparkform
    authorization: {credentials_file: /etc/prometheus/key}
    static_configs:
      # HOST is a gateway, and HOST/SERVICE a model. One that is asleep shows as down.
      - targets: [spark-a, spark-b, spark-a/chat, spark-b/chat, spark-a/writer, spark-b/coder]
    relabel_configs:
      - {source_labels: [__address__], target_label: instance}
      - {source_labels: [__address__], target_label: __metrics_path__, replacement: /metrics/$1}
      - {target_label: __address__, replacement: "gateway:4000"}
