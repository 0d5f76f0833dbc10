"""Tell a file that is not GGUF from a GGUF file that only cannot be measured."""

import re
from pathlib import PurePosixPath

from sparkform.lock.pins import ModelPin
from sparkform.spec.problems import Invalid, KeyPath

CONVERT = "convert the model with llama.cpp's convert_hf_to_gguf.py, or use `engine: vllm`"
# Lock files hold these words as a pin's `unreadable`, so they must not change.
LFS_POINTER = "the file is a Git LFS pointer, not the model that it points to"
OTHER_MAGIC = "the file is not GGUF: it starts with"
_NO_MAGIC = re.compile(r"the file is cut short: .* byte [0-3]")
_OTHER_SUFFIXES = {".safetensors", ".bin", ".pth", ".pt", ".ckpt", ".onnx", ".h5", ".msgpack"}
_OTHER_SUFFIXES |= {".npz", ".nemo", ".ggml", ".json", ".html", ".htm"}
_OTHER_SUFFIXES |= {".zip", ".tar", ".gz", ".tgz", ".xz", ".zst"}


def has_other_suffix(name: str) -> bool:
    return PurePosixPath(name).suffix.lower() in _OTHER_SUFFIXES


def not_gguf(pin: ModelPin, at: KeyPath) -> Invalid | None:
    """Refuse a model whose first bytes showed it to be something else, whatever its name."""
    why, name = pin.unreadable or "", pin.files[0].name
    if why == LFS_POINTER:
        fix = "fetch it with `git lfs pull`"
    elif why.startswith(OTHER_MAGIC) or _NO_MAGIC.fullmatch(why):
        fix = "" if has_other_suffix(name) else "download it again, since it may be a web page"
    else:
        return None
    fix = f"{fix}; if it is in another format, {CONVERT}" if fix else CONVERT
    return Invalid(f"llama.cpp cannot load {name}: {why}", fix, at=at)
