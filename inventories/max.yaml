# yaml-language-server: $schema=../sparkform.schema.json
# Modular's MAX on this machine. It is experimental on a GB10. Build its image first:
#   sudo docker build --tag max-spark:26.6.0 images/max
hosts:
  "@local":
    services:
      # MAX cannot check an API key, so it stays on localhost.
      chat:
        engine: max
        image: max-spark:26.6.0
        model: google/gemma-4-31B-it
        memory: 0.65
        port: 8000
        context: 8192
        # MAX 26.6 is reported to crash on a GB10 while it captures graphs.
        args: [--no-device-graph-capture]
