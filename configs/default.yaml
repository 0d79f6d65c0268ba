# Our recipe. docs/recipe.md explains each part, and BENCHMARKS.md has what it adds.
batch_size: 128
length_buckets: 3
data: {max_source_tokens: 96, max_target_tokens: 100, vocab_size: 30000, min_count: 10}
model:
  members: 3
  embedding_size: 128
  encoder_size: 128
  decoder_size: 128
  word_counts: true
  word_shortcut: true
  keywords: true
  trail: true
  denoising: true
ml:
  epochs: 10
  epochs_for_pairs: 15000
  optimizer: muon
  learning_rate: 0.016
  warmup: 0.04
  decay: cosine
  weight_decay: 0.05
  dropout: 0.2
  word_dropout: 0.15
  label_smoothing: 0.1
  patience: null  # The gain comes late, as the rate falls.
rl:  # Off, until `rl.epochs` is given.
  learning_rate: 0.0002
  decay: cosine
  reward: rouge-rp
  baseline: leave-one-out
  alpha: 0.98
decode: {samples: 32, min_length: 1, max_length: 100, fit_max_length: true}
validation: {greedy: true, start_is_candidate: true}
