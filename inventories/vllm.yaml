# yaml-language-server: $schema=../sparkform.schema.json
# Gemma 4 on vLLM, one model a Spark:
#   CHAT_KEY=... sparkform apply -i vllm
hosts:
  spark-a:
    address: spark-a.local
    ssh: {user: nvidia}
    services:
      dense: &gemma
        engine: vllm
        # The drafters need this preview, or vLLM 0.21.
        image: vllm/vllm-openai:gemma4-0505-arm64-cu130
        model: google/gemma-4-31B-it
        draft: google/gemma-4-31B-it-assistant
        # vLLM fills its share, and takes more while it loads.
        memory: 0.65
        port: 8000
        context: 32k
        listen: lan
        api_key: {env: CHAT_KEY}
        args: [
          # Not every backend can do Gemma 4's head sizes, and an image must fit in one batch.
          --attention-backend, TRITON_ATTN, --max-num-batched-tokens, 8192,
          # Without these, vLLM refuses a request that has tools, as agents and chat pages send.
          --enable-auto-tool-choice, --tool-call-parser, gemma4, --reasoning-parser, gemma4,
        ]
  spark-b:
    address: spark-b.local
    ssh: {user: nvidia}
    services:
      sparse:
        <<: *gemma
        model: google/gemma-4-26B-A4B-it
        draft: google/gemma-4-26B-A4B-it-assistant
        memory: 0.55
