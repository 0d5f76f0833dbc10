"""The lab's chat model, broken in the ways that still load."""

import shutil

import numpy as np
from gguf import GGUFReader

from sparkform.lab import chat_model

DROPS_THE_MESSAGE = "{% for message in messages %}{% endfor %}<|im_start|>assistant\n"


def zeros_past_4_mib(path):
    with shutil.copy(chat_model(), path).open("r+b") as file:
        size = file.seek(0, 2)
        file.truncate(4 * 2**20)
        file.truncate(size)
    return path


def nan_in_the_last_norm(path):
    return _changed(path, "output_norm", lambda weights: weights.fill(np.nan))


def shuffled_weights(path):
    """Pure noise, which depends on the question."""
    shuffle = np.random.default_rng(0).shuffle
    return _changed(path, "blk.", shuffle)


def _changed(path, prefix, change):
    for tensor in GGUFReader(shutil.copy(chat_model(), path), "r+").tensors:
        if tensor.name.startswith(prefix):
            change(tensor.data)
            tensor.data.flush()
    return path
