"""Flags that `args` may not hold, with their twins in `env`."""

import re

# Below, a word in capitals is a variable, with or without its LLAMA_ARG_ prefix.
_KEYED = {
    "model": "-m --model -mu --model-url -dr --docker-repo -hf -hfr --hf-repo -hff --hf-file "
    "--models-dir --models-preset MODEL MODEL_URL DOCKER_REPO HF_REPO HF_FILE MODELS_DIR "
    "MODELS_PRESET",
    "hub": "-hft --hf-token",
    "port": "--port --reuse-port PORT REUSE_PORT",
    "listen": "--host HOST",
    "api_key": "--api-key --api-key-file LLAMA_API_KEY API_KEY_FILE",
    "alias": "-a --alias ALIAS",
    "context": "-c --ctx-size --kv-unified-per-slot -fit --fit -fitt --fit-target -fitc --fit-ctx "
    "CTX_SIZE KV_UNIFIED_PER_SLOT FIT FIT_TARGET FIT_CTX",
    "slots": "-np --parallel N_PARALLEL",
    "ubatch": "-ub --ubatch-size UBATCH",
    "kv_cache_type": "-ctk --cache-type-k -ctv --cache-type-v CACHE_TYPE_K CACHE_TYPE_V",
    "task": "--embedding --embeddings --rerank --reranking EMBEDDINGS RERANKING",
    "mmproj": "-mm --mmproj -mmu --mmproj-url MMPROJ MMPROJ_URL",
    "draft": "-md --model-draft --spec-draft-model --spec-draft-hf -hfd -hfrd --hf-repo-draft "
    "SPEC_DRAFT_MODEL MODEL_DRAFT SPEC_DRAFT_HF_REPO",
    "workers": "--rpc RPC",
    "split": "-ts --tensor-split TENSOR_SPLIT",
    "accelerator": "-dev --device DEVICE CUDA_VISIBLE_DEVICES",
}
PRESET = re.compile(r"--(?!spec-default).+-default|--fim-.+")
# These change memory by an amount that no header shows. The last leads to a file of more flags.
_UNCOUNTED = (
    "-ngl --gpu-layers --n-gpu-layers -ot --override-tensor -cmoe --cpu-moe -ncmoe --n-cpu-moe "
    "-ncffn --n-cpu-ffn -sm --split-mode -nkvo --no-kv-offload --override-kv --lora --lora-scaled "
    "--control-vector --control-vector-scaled --image-min-tokens --image-max-tokens "
    "--mtmd-batch-max-tokens --video-fps --no-mmproj-offload -bs --backend-sampling -lcs "
    "--lookup-cache-static -lcd --lookup-cache-dynamic --tools -ag --agent --mcp-servers-config "
    "--mcp-servers-json --mlock -otd --override-tensor-draft --spec-draft-override-tensor -cmoed "
    "--cpu-moe-draft --spec-draft-cpu-moe -ncmoed --n-cpu-moe-draft --spec-draft-ncmoe "
    "--spec-draft-n-cpu-moe -ngld --gpu-layers-draft --n-gpu-layers-draft --spec-draft-ngl -devd "
    "--device-draft --spec-draft-device N_GPU_LAYERS OVERRIDE_TENSOR CPU_MOE N_CPU_MOE N_CPU_FFN "
    "SPLIT_MODE KV_OFFLOAD NO_KV_OFFLOAD IMAGE_MIN_TOKENS IMAGE_MAX_TOKENS MTMD_BATCH_MAX_TOKENS "
    "VIDEO_FPS MMPROJ_OFFLOAD BACKEND_SAMPLING TOOLS AGENT MCP_SERVERS_CONFIG MCP_SERVERS_JSON "
    "MLOCK SPEC_DRAFT_CPU_MOE SPEC_DRAFT_N_CPU_MOE N_GPU_LAYERS_DRAFT GGML_CUDA_DEVICES "
    "GGML_CUDA_GRAPH_OPT NO_MMPROJ_OFFLOAD --moe-cache-mib MOE_CACHE_MIB XDG_CONFIG_HOME"
)
_UNSUPPORTED = {
    "--api-prefix --ssl-key-file --ssl-cert-file API_PREFIX SSL_KEY_FILE SSL_CERT_FILE": (
        "would hide the service from its health probe",
        "put a reverse proxy in front of it",
    ),
    "--sleep-idle-seconds": (
        "would reload the model outside its turn",
        "park the service with `enabled: false`",
    ),
    "GGML_CUDA_ENABLE_UNIFIED_MEMORY": (
        "lets allocations succeed past the end of the pool",
        "remove it; a Spark's memory is already unified",
    ),
}
KEY_OF = {name: key for key, names in _KEYED.items() for name in names.split()}
OBJECTION_TO = {name: why for names, why in _UNSUPPORTED.items() for name in names.split()}
UNCOUNTED = frozenset(_UNCOUNTED.split())
