# Tests the three main claims of Le et al. 2020, scaled down for two CPU cores and about 200,000 training pairs. Every
# model trains for the same number of steps.
seeds: [0, 1, 2]
reference: baseline
settings:
  length_buckets: 2
  data: {max_source_tokens: 32, max_target_tokens: 24, vocab_size: 3000}
  model: {embedding_size: 64, encoder_size: 64, decoder_size: 64, tag_embedding_size: 16, tag_size: 16}
  ml: {epochs: 1, learning_rate: 0.002, validate_every_examples: 16800, patience: null}
  # Alpha, the weight of the RL loss, rises as it does on Gigaword: without its cap, it would reach 1 in 0.84 epochs.
  rl: {epochs: 1, learning_rate: 0.002, validate_every_examples: 16800, patience: null, alpha_ramp_examples: 169000}
  decode: {max_length: 24}
variants:
  baseline: {base: le2020/baseline}
  pos-dep: {base: le2020/pos-dep}
  rl: {base: le2020/rl}
