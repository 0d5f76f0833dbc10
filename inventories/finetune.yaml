# yaml-language-server: $schema=../sparkform.schema.json
# A Spark that serves, and lends its memory to a fine-tune. docs/jobs.md has the steps:
#   ssh spark.local mkdir runs
#   sparkform apply -i finetune
#   sparkform run train -i finetune -- num_train_epochs=1
# The job follows NVIDIA's LLaMA Factory playbook. It has not run on a GB10, or on any other GPU,
# and both `memory` figures are estimates.
hosts:
  spark:
    address: spark.local
    gateway: {}
    services:
      chat: {model: gemma-31b}
      # Enable it once the job has written this file.
      tuned: {model: {path: ~/runs/tuned.gguf}, context: 8k, memory: 14 GiB, enabled: false}
    jobs:
      train:
        image: library/python:3.12
        memory: 60 GiB
        time: 4h
        command: sh /sparkform/files/finetune.sh
        files: {finetune.sh: files/finetune.sh}
        mounts: {~/runs: /runs}
        # So the base model is downloaded only once.
        env: {HF_HOME: /runs/huggingface}
