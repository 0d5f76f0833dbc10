# /etc/prometheus/alerts.yml
# Alert rules for a sparkform fleet. A model that is asleep, paused or changing raises none.
groups:
  - name: sparkform
    rules:
      # All figures come through one gateway, so without it nothing is known of any host.
      - alert: SparkformGatewayDown
        expr: absent(up{job="sparkform"} == 1)
        for: 5m
        annotations:
          summary: The gateway that Prometheus asks is down, or refuses its key
      - alert: SparkformHostDown
        expr: up{job="sparkform", instance!~".+/.+"} == 0 and on() up{job="sparkform"} == 1
        for: 5m
        annotations:
          summary: "{{ $labels.instance }} does not answer"
      - alert: SparkformModelFailed
        expr: sparkform_service_state{state="failed"} == 1
        for: 2m
        annotations:
          summary: "{{ $labels.service }} has failed on {{ $labels.instance }}"
      - alert: SparkformRestarting
        expr: increase(sparkform_restarts_total[30m]) >= 3
        annotations:
          summary: "{{ $labels.name }} keeps restarting on {{ $labels.instance }}"
      - alert: SparkformMemoryLow
        expr: sparkform_memory_available_bytes / sparkform_memory_size_bytes < 0.03
        for: 2m
        annotations:
          summary: "{{ $labels.instance }} has under 3% of its memory left"
      - alert: SparkformDiskLow
        expr: sparkform_disk_available_bytes / sparkform_disk_size_bytes < 0.05
        for: 10m
        annotations:
          summary: "{{ $labels.instance }} has under 5% of the disk at {{ $labels.path }} left"
      - alert: SparkformCertificateExpiring
        expr: sparkform_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        annotations:
          summary: "The certificate of {{ $labels.instance }} has under 14 days left"
