# yaml-language-server: $schema=../sparkform.schema.json
# One model on vLLM, divided between two Sparks on a ConnectX cable:
#   CHAT_KEY=... sparkform apply -i vllm-pair
hosts:
  spark-a:
    address: spark-a.local
    ssh: {user: nvidia}
    services:
      big:
        engine: vllm
        image: nvcr.io/nvidia/vllm:26.05.post1-py3
        model: Qwen/Qwen3-235B-A22B-GPTQ-Int4
        workers: [spark-b]
        parallel: tensor
        # Of each host.
        memory: 0.65
        port: 8000
        context: 32k
        listen: lan
        api_key: {env: CHAT_KEY}
        # Without these, vLLM refuses a request that has tools, as agents and chat pages send.
        args: [--enable-auto-tool-choice, --tool-call-parser, hermes, --reasoning-parser, qwen3]
  spark-b:
    address: spark-b.local
    ssh: {user: nvidia}
links:
  - hosts: [spark-a, spark-b]
