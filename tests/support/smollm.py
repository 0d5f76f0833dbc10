"""SmolLM2 in each of its sizes, as GGUF."""

from huggingface_hub import snapshot_download

from sparkform.lab import chat_model
from sparkform.lab.cache import cached
from sparkform.lab.smollm import convert


def smollm(size):
    def make(folder):
        wanted = ["config.json", "model.safetensors", "tokenizer*.json"]
        repo, checkpoint = f"HuggingFaceTB/SmolLM2-{size}-Instruct", folder.with_name("checkpoint")
        snapshot_download(repo, allow_patterns=wanted, local_dir=checkpoint)
        folder.mkdir()
        convert(checkpoint, folder / "model.gguf")

    return chat_model() if size == "135M" else cached(f"smollm-{size}", make) / "model.gguf"
