# yaml-language-server: $schema=../sparkform.schema.json
# Each host in the group `chat` serves this, and may override any key of it.
services:
  chat:
    model: gemma-31b
    draft: auto
    port: 30000
    listen: lan
    api_key: {env: CHAT_KEY}
