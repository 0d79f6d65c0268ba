# Fine-tunes flan-t5-small, and needs the `pretrained` extra: see docs/pretrained.md. Lengths are in subword tokens.
batch_size: 32
length_buckets: 3
data: {max_source_tokens: 128, max_target_tokens: 100}
model: {pretrained: google/flan-t5-small, frozen_tables: true}
ml:
  epochs: 4
  epochs_for_pairs: 15000
  learning_rate: 0.001
  warmup: 0.04
  decay: cosine
  clip_norm: 1.0
  dropout: 0.1
  label_smoothing: 0.1
  patience: null  # Do not stop early: the gain comes late, as the learning rate decays.
rl:
  min_pairs: 100000  # On 13,000 pairs, any gain from RL was smaller than the noise.
  epochs: 0.1
  epochs_for_pairs: 200000
  learning_rate: 0.0003
  warmup: 0.04
  decay: cosine
  clip_norm: 1.0
  reward: rouge-stems
  hold_length: true
  baseline: leave-one-out
  alpha: 0.98
decode: {beam_size: 6, mbr_over_beam: true, keep_denials: true, min_length: 1, max_length: 100, fit_max_length: true}
validation: {greedy: true, start_is_candidate: true}
