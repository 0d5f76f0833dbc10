"""Logs of Docker, vLLM and MAX that have a known cause, and the next step for each."""

from sparkform.lock.pins import GO_ONLINE

FAILURES = {
    r"no kernel image is available|sm_121\w* is not (compatible|defined)"
    r"|Value 'sm_121a?' is not defined|cudaErrorNoKernelImageForDevice": (
        "this image has no kernels for a GB10 (sm_121); use one built with CUDA 13 for it, "
        "such as nvcr.io/nvidia/vllm"
    ),
    r"Free memory on device": (
        "less memory is free than its share; lower `memory`, or stop what else holds memory"
    ),
    r"No available memory for the cache blocks|larger than the available KV cache memory": (
        "its share leaves too little for the KV cache; raise `memory`, or lower `context`"
    ),
    r"Error in memory profiling": (
        "the host's free memory changed while vLLM measured it; let other work end, and rerun"
    ),
    r"Failed to resolve module path for MOGGKernelAPI": (
        "this MAX cannot compile the model, as reported for Gemma 4 26B-A4B; try a newer MAX, "
        "or serve it with vLLM or llama.cpp"
    ),
    r"unable to find suitable c compiler": (
        "MAX compiles modules as it starts; install gcc and libc6-dev in its image"
    ),
    r"compatible weights cannot be found for": (
        "MAX looked for another encoding; put `--quantization-encoding` with the model's in "
        "`args`, or with float32 on a CPU"
    ),
    r"(?i)head[_ ](size|dim)\w*[ =:\d]*(is )?not supported|unsupported head[_ ](size|dim)"
    r"|only supports head dimension": (
        "this attention backend cannot do the model's head sizes, which in Gemma 4 reach 512; "
        "put `--attention-backend TRITON_ATTN` in `args`"
    ),
    r"(?s)dynamic_module_utils.*(couldn't connect to|offline mode is enabled)": (
        f"the model asks for Python code from another repository; {GO_ONLINE}"
    ),
    r"max_tokens_per_mm_item .* is larger than max_num_batched_tokens": (
        "an image must fit in one batch; put `--max-num-batched-tokens` in `args`, with more than "
        "the log's first figure, such as 4096 for Gemma 4"
    ),
    r"Target and draft model should have the same vocabulary": (
        "the `draft` has another vocabulary than its model; name one that was made for it"
    ),
    r"parallel drafting does not support": (
        "this vLLM cannot draft for this model that way; Gemma 4 needs its `-assistant` drafter "
        "and an `image` with vLLM 0.21 or later; otherwise remove `draft`"
    ),
    r"(?s)topk\w*.{0,400}CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES": (
        "this MAX cannot sample on a GB10, except at temperature 0; try a newer MAX, or vLLM"
    ),
    r"preBackForCapture vmmCreate failed": (
        "this MAX cannot capture graphs on a GB10; put `--no-device-graph-capture` in `args`"
    ),
    r"Transformers does not recognize this architecture|architectures .* are not supported": (
        "this image is older than the model; name a newer `image`, or upgrade its pin"
    ),
    r"vllm( serve)?: error: |No such option": (
        "the engine rejects something in `args`; the log names it"
    ),
    r"unresolvable CDI devices|could not select device driver|failed to discover GPU vendor": (
        "Docker cannot hand over the GPU; check `nvidia-ctk cdi list`, and restart Docker if the "
        "container toolkit was installed after it started"
    ),
    r"ibv_reg_mr\w* failed": (
        "RDMA cannot register memory; on kernel 7.0.0-1019, put `kho=off` in `system.kernel_args`"
    ),
    r"NCCL error|ncclSystemError": (
        "the ranks cannot talk; run `sparkform verify`, and set NCCL_DEBUG: INFO under `env`"
    ),
    r"exec: .*not found|exec \S+ failed: No such file|executable file not found": (
        "the image lacks this program; check `image`, `engine` and `command`"
    ),
    r"No such image": "the image was removed from the host; `sparkform apply` brings it back",
    r"error downloading or loading vocab file|invalid tiktoken vocab file": (
        "gpt-oss's vocabulary is not at hand; put o200k_base.tiktoken in `files`, with "
        "TIKTOKEN_ENCODINGS_BASE: /sparkform/files under `env`"
    ),
    r"(?is)(could not resolve|unable to resolve|name resolution|network is unreachable|connection "
    r"refused|failed to connect).*sparkform: the mod .* failed": (
        "a mod could not reach a server; set `proxy`, or put what it downloads in its folder"
    ),
    r"sparkform: the mod .* failed": "if the mod does not suit this image, update it or remove it",
    r"asks for no API key on": (
        "this server leaves routes open; use `engine: vllm` for vLLM, or else keep it on "
        "localhost behind a proxy that checks the key"
    ),
    r"x509: certificate": "Docker does not trust the registry; add its CA to /etc/docker/certs.d",
    r"daemon: .*(dial tcp|Client\.Timeout exceeded)": (
        "the host cannot reach the registry; set `proxy`, or `download: controller`"
    ),
    r"no basic auth credentials|pull access denied|daemon: .*unauthorized: ": (
        "the registry wants a login; check `registries`, and that its password is set"
    ),
}
