# yaml-language-server: $schema=../sparkform.schema.json
# What both of the team's hosts have. `chat` on each makes two replicas.
ssh: {user: nvidia}
gateway:
  listen: lan
  # No key has these hashes. Replace each line with the one that `sparkform key NAME` prints.
  keys:
    laptop: {sha256: "0000000000000000000000000000000000000000000000000000000000000001"}
    webui: {sha256: "0000000000000000000000000000000000000000000000000000000000000002"}
    prometheus: {sha256: "0000000000000000000000000000000000000000000000000000000000000003"}
services:
  chat: {model: gemma-31b, draft: auto}
