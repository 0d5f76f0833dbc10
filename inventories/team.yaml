# yaml-language-server: $schema=../sparkform.schema.json
# Two Sparks serve a team: one URL, a chat page and monitoring. docs/team.md goes through it.
hosts:
  spark-a:
    address: spark-a.local
    groups: [team]
    services:
      writer: {model: nemotron-3-nano, start: on-demand, idle: 10m}
    apps:
      webui:
        image: ghcr.io/open-webui/open-webui:main
        port: 8080
        listen: lan
        memory: 3 GiB
        health: /health
        volumes: {data: /app/backend/data}
        env:
          OPENAI_API_BASE_URL: "{gateway}"
          OPENAI_API_KEY: {env: KEY_WEBUI}
          # It signs logins with this, which would otherwise be new at each start.
          WEBUI_SECRET_KEY: {env: WEBUI_SECRET}
          # Otherwise whoever opens the page first becomes its administrator.
          WEBUI_ADMIN_EMAIL: admin@example.org
          WEBUI_ADMIN_PASSWORD: {env: WEBUI_ADMIN_PASSWORD}
          ENABLE_SIGNUP: "false"
          # Otherwise it keeps the key and the URL of its first start for ever.
          ENABLE_PERSISTENT_CONFIG: "false"
          ENABLE_OLLAMA_API: "false"
      prometheus:
        image: quay.io/prometheus/prometheus:latest
        port: 9090
        memory: 1 GiB
        health: /-/ready
        volumes: {data: /prometheus}
        files:
          # `sparkform monitoring` prints these two. They hold for any hosts and models.
          /etc/prometheus/prometheus.yml: files/prometheus.yml
          /etc/prometheus/alerts.yml: files/alerts.yml
          /etc/prometheus/key: {env: KEY_PROMETHEUS}
  spark-b:
    address: spark-b.local
    groups: [team]
    services:
      coder: {model: gpt-oss-120b, start: on-demand}
