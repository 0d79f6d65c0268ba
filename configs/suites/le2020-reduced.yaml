# Table 1 of Le et al. 2020, scaled down for two CPU cores and about 13,000 training pairs. Every model trains for the
# same number of steps.
seeds: [0, 1, 2]
reference: baseline
settings:
  length_buckets: 3
  data: {vocab_size: 4000}
  model: {embedding_size: 64, encoder_size: 64, decoder_size: 64, tag_embedding_size: 16, tag_size: 16}
  ml: {epochs: 6, learning_rate: 0.002, validate_every_examples: 6750, patience: null}
  # Alpha, the weight of the RL loss, rises as it does on Gigaword: without its cap, it would reach 1 in 0.84 epochs.
  rl: {epochs: 6, learning_rate: 0.002, validate_every_examples: 6750, patience: null, alpha_ramp_examples: 11400}
variants:
  baseline: {base: le2020/baseline}
  pos: {base: le2020/pos}
  dep: {base: le2020/dep}
  pos-dep: {base: le2020/pos-dep}
  rl: {base: le2020/rl}
  rl-pos: {base: le2020/rl-pos}
  rl-dep: {base: le2020/rl-dep}
  rl-pos-dep: {base: le2020/rl-pos-dep}
