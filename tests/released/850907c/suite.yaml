base: tiny
seeds: 2
metrics: [released_code:characters]
settings:
  batch_size: 16
  data: {min_count: 4}
  model: {embedding_size: 4, encoder_size: 4, decoder_size: 4}
  ml: {steps: 60, learning_rate: 0.05, validate_every_examples: 960}
  log: {every: 2}
variants:
  brief: {rl.steps: 4, rl.reward: released_code:brief}
  self-critical: {rl.steps: 10}
