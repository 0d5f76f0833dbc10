hosts:
  gpu:
    services:
      chat:
        model: gemma
        mmproj: true
        context: 8k
        listen: lan
        api_key: {env: CHAT_KEY}
        env: {GGML_MARK: "50% of $HOME", SITE_TOKEN: {env: SITE_TOKEN}}
        files: {chat.jinja: templates/chat.jinja}
        args: [--chat-template-file, chat.jinja, --temp, 0.7]
      own: {model: {path: ~/models/own.gguf}, memory: 10 GiB, port: 30001}
      parked: {model: test/tiny-GGUF, port: 30002, enabled: false}
      max:
        engine: max
        image: max-spark:26.6.0
        model: google/gemma-4-E4B-it
        memory: 0.3
        port: 8000
  cpu:
    accelerator: cpu
    memory: {total: 32 GiB, reserve: 2 GiB}
    storage: /data
    services:
      embed: {model: test/encoder-GGUF, task: embed}
      other:
        engine: container
        image: registry.invalid/site/server:1
        model: test/tiny-GGUF:Q8_0
        command: serve {model} --host {host} --port {port}
        memory: 4 GiB
        port: 8000
  rpc-head:
    services:
      big:
        model: Qwen/Qwen3-235B-A22B-GGUF:Q4_K_M
        workers: [rpc-worker]
        env: {GGML_MARK: shared}
  rpc-worker:
  vllm:
    services:
      alone: &vllm
        engine: vllm
        image: registry.invalid/site/vllm:1
        model: google/gemma-4-E4B-it
        memory: 0.5
        port: 8000
        listen: lan
        api_key: {env: CHAT_KEY}
        mods: [mods/patch]
  vllm-head:
    services:
      ranks:
        <<: *vllm
        model: Qwen/Qwen3-235B-A22B-GPTQ-Int4
        workers: [vllm-worker]
        memory: 0.65
        mods: []
  vllm-worker:
links:
  - hosts: [rpc-head, rpc-worker]
  - hosts: [vllm-head, vllm-worker]
    subnets: [10.20.0.0/24, 10.20.1.0/24]
    mtu: 4200
