ssh: {user: nvidia}
models:
  gemma: {repo: ggml-org/gemma-4-E4B-it-GGUF, quant: Q4_0}
