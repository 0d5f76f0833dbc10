# yaml-language-server: $schema=../sparkform.schema.json
# One Spark, reached over SSH, that serves the LAN:
#   CHAT_KEY=... sparkform apply -i remote
hosts:
  spark:
    address: spark.local
    ssh: {user: nvidia}
    services:
      chat:
        model: gemma-31b
        draft: auto
        port: 30000
        context: 32k
        listen: lan
        api_key: {env: CHAT_KEY}
