# Le's Table 1 for two cores and about 13,000 pairs. Every model gets the same number of updates.
seeds: [0, 1, 2]
reference: baseline
settings:
  length_buckets: 3
  data: {vocab_size: 4000}
  model: {embedding_size: 64, encoder_size: 64, decoder_size: 64, tag_embedding_size: 16, tag_size: 16}
  ml: {epochs: 6, learning_rate: 0.002, validate_every_examples: 6750, patience: null}
  # As on Gigaword, alpha would reach 1 after 0.84 epochs.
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
