# flan-t5-base: three times the weights of `t5/small`, for a GPU with 16 GB.
base: t5/small
micro_batches: 4  # For the samples of RL. With more memory, or without that phase, fewer are faster.
model: {pretrained: google/flan-t5-base}
ml: {learning_rate: 0.0005}
rl: {learning_rate: 0.00015}
