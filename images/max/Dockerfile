# MAX from its wheels, which exist for arm64. Build it on the Spark:
#   sudo docker build --tag max-spark:26.6.0 images/max
FROM python:3.11-slim-bookworm
# MAX compiles two of its modules when they are first imported, and links them with cc.
RUN apt-get update && apt-get install -y --no-install-recommends gcc libc6-dev \
    && rm -rf /var/lib/apt/lists/*
RUN pip install --no-cache-dir "max[serve]==26.6.0"
# Here, since a service's container keeps nothing from one start to the next.
RUN python -c "import max._core_mojo, max._kv_cache_ops"
WORKDIR /workspace
