"""Stands in for `python3 -m sglang.launch_server` in a lab image, as vllm_server.py does for vLLM.

As in SGLang 1.0.1, the key comes from `--config` and leaves the health checks and metrics open,
the metrics need their flag, a body must be labelled as JSON, and a later rank serves nothing else.
"""

import argparse
from pathlib import Path

from engine_core import Engine, listen


def answer(method, path, headers, body):
    if path == "/metrics" and options.enable_metrics:
        return engine.metrics("sglang")
    if options.node_rank:
        return 200 if path == "/health" else 404, b""
    is_open = not key or path.startswith(("/health", "/metrics"))
    if not is_open and headers["Authorization"] != f"Bearer {key}":
        return 401, b'{"error": "Unauthorized"}'
    if path.startswith("/v1/") and body and headers.get_content_type() != "application/json":
        return 400, b'{"message": "Unsupported Media Type"}'
    return engine.answer(method, path, body)


parser = argparse.ArgumentParser()
for flag in ("--model-path", "--host", "--config"):
    parser.add_argument(flag)
for flag in ("--port", "--nnodes", "--node-rank"):
    parser.add_argument(flag, type=int, default=0)
parser.add_argument("--dist-init-addr", default=":0")
parser.add_argument("--enable-metrics", action="store_true")
options, _ = parser.parse_known_args()
key = options.config and Path(options.config).read_text().split()[-1]
head, _, port = options.dist_init_addr.rpartition(":")
engine = Engine(options.node_rank, options.nnodes, head, int(port))
listen(options.host, options.port, answer)
engine.run(options.model_path)
