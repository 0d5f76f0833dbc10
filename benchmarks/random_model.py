"""Write a full-size GGUF model with random weights, to measure memory without a download.

    python benchmarks/random_model.py gemma-4-31b gemma.gguf

llama-server loads it and answers chat requests, with noise. It needs only numpy and gguf.
"""

import argparse
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from support import gguf_models
from support.random_weights import write_model

MODELS = {
    # The gguf package cannot quantise to Q6_K, so these embeddings are Q8_0.
    "gemma-4-31b": gguf_models.GEMMA_4_31B.but(quants={"token_embd": "Q8_0"}),
    "gemma-4-31b-assistant": gguf_models.GEMMA_4_31B_ASSISTANT.but(quants={"token_embd": "Q8_0"}),
    "gemma-4-31b-dflash": gguf_models.drafter("dflash", gguf_models.GEMMA_4_31B, 5),
    "gpt-oss-120b": gguf_models.GPT_OSS_120B,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("name", choices=MODELS)
    parser.add_argument("out", type=Path)
    parser.add_argument("--blocks", type=int, help="keep only the first blocks (Gemma needs 6)")
    arguments = parser.parse_args()
    model = MODELS[arguments.name].but(tokenizer=True)
    if arguments.blocks is not None:
        most = model.hyperparameters["block_count"]
        if not 1 <= arguments.blocks <= most:
            parser.error(f"--blocks must be from 1 to {most}")
        model = model.cut_to(arguments.blocks)
    write_model(arguments.out, model)
    print(f"{arguments.out}: {arguments.out.stat().st_size / 2**30:.2f} GiB")


if __name__ == "__main__":
    main()
