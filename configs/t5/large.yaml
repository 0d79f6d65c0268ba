# Trains adapters on flan-t5-large. It compiles to fit a GPU with 16 GB, but has not been trained: see docs/pretrained.md.
base: t5/base
precision: bfloat16
model: {pretrained: google/flan-t5-large, lora_rank: 8}
ml: {learning_rate: 0.001}
rl: {learning_rate: 0.0003}
