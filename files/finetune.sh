#!/bin/sh
# Trains a LoRA adapter for Qwen3 4B with LLaMA Factory, merges it, and writes /runs/tuned.gguf.
# Each argument is a setting for the trainer, such as num_train_epochs=1.
set -eu

# Nothing here is pinned. For runs that can be repeated, build these steps into an image.
cd "$HOME"
python -m venv venv
. venv/bin/activate
pip install torch torchvision torchaudio --index-url https://download.pytorch.org/whl/cu130
git clone --depth 1 https://github.com/ggml-org/llama.cpp
git clone --depth 1 https://github.com/hiyouga/LLaMA-Factory
cd LLaMA-Factory
pip install -e '.[metrics]' sentencepiece protobuf

llamafactory-cli train examples/train_lora/qwen3_lora_sft.yaml output_dir=/runs/adapter "$@"
llamafactory-cli export examples/merge_lora/qwen3_lora_sft.yaml \
    adapter_name_or_path=/runs/adapter export_dir=/runs/merged

# Under another name first, so that a service never loads half a file.
python ../llama.cpp/convert_hf_to_gguf.py /runs/merged --outtype q8_0 --outfile /runs/next.gguf
mv /runs/next.gguf /runs/tuned.gguf
