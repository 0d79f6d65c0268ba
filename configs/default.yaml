# Our recipe: Le's model, regularised, then a short policy-gradient phase; consensus decoding.
length_buckets: 4
data: {max_source_tokens: 96, vocab_size: 30000, min_count: 5}
model: {embedding_size: 256, encoder_size: 256, decoder_size: 256}
ml:
  epochs: 12
  learning_rate: 0.002
  warmup: 0.04
  decay: cosine
  weight_decay: 0.05
  dropout: 0.4
  word_dropout: 0.1
  label_smoothing: 0.1
rl:
  epochs: 1
  learning_rate: 0.0001
  decay: cosine
  reward: rouge-rp
  baseline: leave-one-out
  alpha: 0.98
decode: {samples: 32, min_length: 1}
validation: {greedy: true, start_is_candidate: true}
