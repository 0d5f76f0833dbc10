# yaml-language-server: $schema=../sparkform.schema.json
# What both of the team's hosts have. `chat` on each makes two replicas.
ssh: {user: nvidia}
gateway:
  listen: lan
  keys:
    laptop: {env: KEY_LAPTOP}
    webui: {env: KEY_WEBUI}
    prometheus: {env: KEY_PROMETHEUS}
services:
  chat: {model: gemma-31b, draft: auto}
