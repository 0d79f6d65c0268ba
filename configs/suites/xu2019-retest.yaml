# Table 2 of Xu and Fung 2019, scaled down for two CPU cores and about 200,000 training pairs. Every variant except the
# first trains for the same number of steps.
seeds: [0, 1, 2]
reference: more-likelihood
settings:
  length_buckets: 2
  data: {max_source_tokens: 32, max_target_tokens: 24, vocab_size: 3000, mask_digits: false}
  model: {embedding_size: 64, encoder_size: 64, decoder_size: 64}
  ml: {epochs: 1, learning_rate: 0.002, validate_every_examples: null, patience: null}
  discriminator: {epochs: 0.1, embedding_size: 64, filters: 64}
  rl: {epochs: 0.2, validate_every_examples: null, patience: null}
  decode: {max_length: 24}
variants:
  coverage: {base: xu2019/coverage}
  more-likelihood: {base: xu2019/rouge, rl.alpha: 0}
  rouge: {base: xu2019/rouge}
  rouge-rp: {base: xu2019/rouge-rp}
  rouge-rp-adv: {base: xu2019/rouge-rp-adv}
  rouge-rp-adv-beta-1: {base: xu2019/rouge-rp-adv, rl.beta: 1}
