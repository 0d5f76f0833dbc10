"""Logs that have a known cause, and the next step for each."""

FAILURES = {
    r"block scale|a/f suffix|not supported on \.target 'sm_12": (
        "this source needs the architecture spelled `121a-real`; remove CMAKE_CUDA_ARCHITECTURES "
        "from `cmake`, or use a `ref` from 2026 or later"
    ),
    r"Unsupported gpu architecture": (
        "this CUDA toolkit does not know the GPU; a GB10 needs CUDA 13, which comes with DGX OS"
    ),
    r"LLAMA_CUBLAS is deprecated": "remove LLAMA_CUBLAS from `cmake`; CUDA is already on",
    r"Could NOT find CURL": "add libcurl4-openssl-dev to `packages`, or remove LLAMA_CURL",
    r"CUDA Toolkit not found|No CMAKE_CUDA_COMPILER|cublas[\w.]*: No such file|CUDA::cublas": (
        "the CUDA toolkit is incomplete; reinstall the cuda-toolkit package of DGX OS"
    ),
    r"unsupported GNU version": (
        "nvcc does not accept the default compiler; set CMAKE_CUDA_HOST_COMPILER under `cmake`"
    ),
    r"Killed signal terminated|died due to signal|Terminated signal|out of memory allocating": (
        "the compiler ran out of memory; park a service with `enabled: false` while it builds"
    ),
    r"No space left on device: '/run/|not enough space available on /run|free space in /run": (
        "/run is full; `sudo du -sh /run/*` shows what fills it"
    ),
    r"Read-only file system": "the disk is mounted read-only; `sudo dmesg` may say why",
    r"No space left on device": "the disk is full; `sparkform prune` frees what is not in use",
    r"not our ref|couldn't find remote ref": "the repository lacks this commit; check `ref`",
    r"Could not resolve host|Failed to connect|Network is unreachable|name resolution": (
        "the host cannot reach it; set `proxy`, or `download: controller`"
    ),
    r"GLIBC(XX)?_[\d.]+' not found|Exec format error|error while loading shared libraries": (
        "these binaries were made for another system, or lack their libraries; build from a `ref`"
    ),
    r"unknown model architecture|unknown pre-tokenizer|invalid ggml type": (
        "this llama.cpp is older than the model; give the service a newer `llama_cpp: {ref: ...}`"
    ),
    r"invalid device: CUDA|failed to initialize CUDA|no usable GPU after": (
        "the engine cannot use the GPU; run nvidia-smi on the host; a new driver needs a reboot"
    ),
    r"invalid argument:|error while handling (argument|environment)": (
        "llama-server rejects something in `args` or `env`; the log names it"
    ),
    r"failed to create MTP context|MTP input row width must match": (
        "`--spec-type draft-mtp` found no MTP head for this model; name its drafter under `draft`"
    ),
    r"requires flash_attn": "a quantised `kv_cache_type` needs flash attention; leave it on",
    r"couldn't bind": "another program took the port; stop it, or change `port`",
    r"cudaMalloc failed|out of memory|failed to allocate": (
        "memory ran out; lower `context` or `ubatch`, or stop what else uses the GPU"
    ),
    r"came free in": "stop what holds the memory, and rerun",
    r"failed to open GGUF file.*No such file": "the model is gone; run `sparkform apply`",
    r"(open|load|read|spawn|execute).*Permission denied": (
        "the engine runs as the user `sparkform`; let others read the file and enter its folders"
    ),
    r"invalid magic|file bounds|missing tensor|wrong number of tensors|error loading model"
    r"|gguf_init\w*: (failed|invalid)": (
        "the model file is damaged, or is no GGUF model that this build can load"
    ),
}
