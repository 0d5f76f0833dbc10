"""Each option of the pinned llama-server is counted, refused, or known to take no memory."""

import re
import tarfile

from sparkform.engines.llama_cpp import flags
from sparkform.lab import llama_cpp_archive
from sparkform.spec import Service

# By the first of each one's long names. `--check-tensors` stages one tensor at a time, before the
# caches and the scratch exist. The n-gram tables are a few MiB, whatever their flags.
TAKES_NONE = re.compile(
    r"""--(
    help | version | cache-list | completion-bash | list-devices | offline | numa | main-gpu
    | (spec-draft-)?(threads|cpu-mask|cpu-range|cpu-strict|prio|poll)(-batch)? | threads-http
    | predict | keep | prompt | file | binary-file | escape | reverse-prompt | special | spm-infill
    | samplers | sampler-seq | seed | ignore-eos | temp | top-[kp] | min-p | top-nsigma | typical
    | (xtc|dry|adaptive|dynatemp|repeat)-.* | (presence|frequency)-penalty | mirostat.* | logit-bias
    | grammar.* | json-schema.* | (rope|yarn)-.* | embd-normalize | control-vector-layer-range
    | checkpoint-min-step | cache-idle-slots | cache-prompt | slot-prompt-similarity | defrag-thold
    | warmup | repack | no-host | op-offload | cont-batching | check-tensors | perf
    | mmproj-auto | video-timestamp-interval | video-ffmpeg-dir | lora-init-without-apply
    | tags | path | cors-.* | ui.* | timeout | sse-ping-interval | metrics | props | slots
    | slot-save-path | media-path | models-max | models-autoload | tools-runtime
    | jinja | chat-template.* | reasoning.* | skip-chat-parsing | prefill-assistant
    | log-.* | verbose | verbosity
    | spec-draft-(n-min|p-min|p-split|backend-sampling) | spec-synth-.* | draft-min
    | spec-ngram-.*(n-min|n-match|size-n|min-hits) | spec-ngram-size-m
    )""",
    re.VERBOSE,
)
# Spellings of the others that only repeat a default, or give a token that nothing uses.
CHANGES_NOTHING = {
    *("-kvo", "--kv-offload", "--mmproj-offload", "-no-ag", "--no-agent", "LLAMA_ARG_NO_AGENT"),
    *("--no-context-shift", "LLAMA_ARG_NO_CONTEXT_SHIFT", "HF_TOKEN"),
}


def server_options():
    """Give the flags and variables of each."""
    with tarfile.open(llama_cpp_archive()) as archive:
        source = archive.extractfile("llama.cpp/common/arg.cpp").read().decode()
    for text in source.split("add_opt(common_arg(")[1:]:
        programs = re.search(r"set_examples\(\{([^}]*)", text)
        if programs and not re.search("_SERVER|_COMMON", programs[1]):
            continue
        lists = re.findall(r'\{\s*("-[^}]*)\}', text.partition("[](")[0])
        variables = re.findall(r'set_env\("(\w+)', text)
        # A flag with an opposite has a variable for that too.
        if len(lists) > 1:
            variables += [name.replace("LLAMA_ARG_", "LLAMA_ARG_NO_") for name in variables]
        yield re.findall(r'"(-[\w.-]+)"', " ".join(lists)) + variables


def is_judged(name):
    # Some take memory only with this value, or with such a cache.
    keys = {"args": [name, "mlock"]} if name.startswith("-") else {"env": {name: "mlock"}}
    service = Service.model_validate({"model": "o/m", "kv_cache_type": "q8_0", **keys})
    return bool(list(flags.objections(service)) or flags.counted(service))


def test_no_option_takes_memory_unseen():
    options = list(server_options())
    assert len(options) > 200
    unseen = [
        name
        for names in options
        if not TAKES_NONE.fullmatch(next(n for n in names if n.startswith("--")))
        for name in names
        if name not in CHANGES_NOTHING and not is_judged(name)
    ]
    assert unseen == []
