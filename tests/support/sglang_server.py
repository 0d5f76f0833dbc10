"""Stands in for `python3 -m sglang.launch_server` in a lab image, as vllm_server.py does for vLLM.

As in SGLang 1.0.1, the key comes from `--config`, and a later rank serves only a health check.
"""

import argparse
import os
import sys
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

print("started:", *sys.argv[1:], flush=True)
parser = argparse.ArgumentParser()
for flag in ("--model-path", "--host", "--port", "--config", "--node-rank"):
    parser.add_argument(flag)
options, _ = parser.parse_known_args()
if options.node_rank not in (None, "0"):
    HTTPServer((options.host, int(options.port)), SimpleHTTPRequestHandler).serve_forever()
if options.config:
    os.environ["LLAMA_API_KEY"] = Path(options.config).read_text().split()[-1]
place = "--model", options.model_path, "--host", options.host, "--port", options.port
os.execlp("llama-server", "llama-server", *place, "--ctx-size", "512", "--threads", "1")
