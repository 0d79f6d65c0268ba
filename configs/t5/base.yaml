# Fine-tunes flan-t5-base, which has three times as many parameters as `t5/small`. It compiles to fit a GPU with 16 GB.
base: t5/small
micro_batches: 4  # Leaves memory for RL's samples. With more memory, or without RL, a lower value is faster.
model: {pretrained: google/flan-t5-base}
ml: {learning_rate: 0.0005}
rl: {learning_rate: 0.00015}
decode: {mbr_over_beam: false, judge_weight: 2}
