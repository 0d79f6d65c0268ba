# What each part of the recipe adds, at the size of `small`. Each row keeps the parts of the rows above it.
base: small
seeds: 3
reference: plain
settings:
  model: {trail: false, word_shortcut: false, word_counts: false, keywords: false, denoising: false}
variants:
  plain:
    rl.steps: 0
    ml: {optimizer: adam, learning_rate: 0.003, warmup: 0, decay: none, weight_decay: 0, dropout: 0, word_dropout: 0, label_smoothing: 0}
  schedule: {rl.steps: 0, ml: {optimizer: adam, learning_rate: 0.008, dropout: 0, word_dropout: 0, label_smoothing: 0}}
  noise: {rl.steps: 0, ml: {optimizer: adam, learning_rate: 0.008}}
  muon: {rl.steps: 0}
  trail: {rl.steps: 0, model: {trail: true}}
  shortcut: {rl.steps: 0, model: {trail: true, word_shortcut: true}}
  counts: {rl.steps: 0, model: {trail: true, word_shortcut: true, word_counts: true}}
  keywords: {rl.steps: 0, model: {trail: true, word_shortcut: true, word_counts: true, keywords: true}}
  denoising: {rl.steps: 0, model: &all {trail: true, word_shortcut: true, word_counts: true, keywords: true, denoising: true}}
  rl: {model: *all}
