# yaml-language-server: $schema=../sparkform.schema.json
# Every host starts from this file. A model is fetched only once a service names it.
models:
  # Files come and go in these repositories. On a miss, `sparkform check` lists those that exist.
  gemma-31b:
    repo: ggml-org/gemma-4-31B-it-GGUF
    revision: 4fa4fdf38bee237b5c9e8a5b4e72cf39404c9dcc
    quant: Q4_0
  gemma-26b-a4b: ggml-org/gemma-4-26B-A4B-it-GGUF:Q4_0
  gemma-e4b: ggml-org/gemma-4-E4B-it-GGUF:Q4_0
  gemma-e2b: ggml-org/gemma-4-E2B-it-GGUF:Q4_0
  nemotron-3-nano: ggml-org/NVIDIA-Nemotron-3-Nano-30B-A3B-GGUF:Q8_0
  gpt-oss-120b: ggml-org/gpt-oss-120b-GGUF:MXFP4
  qwen3-235b: Qwen/Qwen3-235B-A22B-GGUF:Q4_K_M
