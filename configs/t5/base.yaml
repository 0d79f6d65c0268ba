# flan-t5-base: three times the weights of `t5/small`, for a GPU with 16 GB.
base: t5/small
micro_batches: 2  # With 24 GB or more, 1 is faster.
model: {pretrained: google/flan-t5-base}
ml: {learning_rate: 0.0005}
rl: {learning_rate: 0.00003}
