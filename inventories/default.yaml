# yaml-language-server: $schema=../sparkform.schema.json
# This machine serves Gemma 4 31B at http://localhost:30000. group_data/all.yaml names other models.
hosts:
  "@local":
    services:
      chat: {model: gemma-31b, draft: auto, port: 30000}
