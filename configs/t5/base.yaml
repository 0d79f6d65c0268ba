# Trains adapters on flan-t5-base, which has three times as many parameters as `t5/small`. It is sized for a 16 GB GPU.
base: t5/small
micro_batches: 4  # Leaves memory for RL's samples. With more memory, or without RL, a lower value is faster.
model: {pretrained: google/flan-t5-base, lora_rank: 16}
ml: {learning_rate: 0.002}
rl: {learning_rate: 0.0005}
decode: {mbr_over_beam: false, judge_weight: 2}
