base: tiny
seeds: 1
settings:
  batch_size: 16
  data: {min_count: 4}
  model: {embedding_size: 4, encoder_size: 4, decoder_size: 4}
  ml: {steps: 60, learning_rate: 0.05}
variants:
  likelihood: {rl.steps: 0}
  self-critical: {rl.steps: 4}
