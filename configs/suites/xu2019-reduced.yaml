# Table 2 of Xu and Fung 2019, scaled down for two CPU cores and about 12,000 training pairs. Every variant except the
# first trains for the same number of steps.
seeds: [0, 1, 2]
reference: more-likelihood
settings:
  length_buckets: 2
  data: {max_source_tokens: 100, vocab_size: 4000, mask_digits: false}
  model: {embedding_size: 64, encoder_size: 64, decoder_size: 64}
  ml: {epochs: 4, learning_rate: 0.002, validate_every_examples: null, patience: null}
  discriminator: {embedding_size: 64, filters: 64}
  rl: {epochs: 2, validate_every_examples: null, patience: null}
variants:
  coverage: {base: xu2019/coverage}
  more-likelihood: {base: xu2019/rouge, rl.alpha: 0}
  rouge: {base: xu2019/rouge}
  rouge-mle: {base: xu2019/rouge-mle}
  rouge-rp: {base: xu2019/rouge-rp}
  rouge-rp-adv: {base: xu2019/rouge-rp-adv}
