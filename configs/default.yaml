# Our best model that uses no pretraining. docs/recipe.md explains each part, and BENCHMARKS.md shows how much it helps.
batch_size: 128
length_buckets: 3
data: {max_source_tokens: 128, max_target_tokens: 100, vocab_size: 30000, min_count: 10}
model:
  members: 3
  embedding_size: 128
  encoder_size: 128
  decoder_size: 128
  trail: true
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
  patience: null  # Do not stop early: the gain comes late, as the learning rate decays.
rl:
  min_pairs: 100000  # RL gained nothing on 13,000 pairs, because the model had memorised them.
  epochs: 0.5
  epochs_for_pairs: 200000
  optimizer: muon
  learning_rate: 0.003
  warmup: 0.04
  decay: cosine
  reward: rouge-stems
  hold_length: true
  baseline: leave-one-out
  alpha: 0.98
from_pairs:
  100000:
    model: {members: 1, embedding_size: 192, encoder_size: 256, decoder_size: 256}
    ml: {learning_rate: 0.006, dropout: 0.05, word_dropout: 0.05}
  1000000:
    model: {embedding_size: 256, encoder_size: 384, decoder_size: 384}
    ml: {learning_rate: 0.004, dropout: 0, word_dropout: 0.02}
    rl: {learning_rate: 0.0015}
decode: {beam_size: 4, keep_denials: true, min_length: 1, max_length: 100, fit_max_length: true}
validation: {greedy: true, start_is_candidate: true}
