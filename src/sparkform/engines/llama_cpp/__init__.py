"""llama-server and its RPC workers."""

from sparkform.engines.llama_cpp.engine import LlamaCppEngine

ENGINE = LlamaCppEngine()
