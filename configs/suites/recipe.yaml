# Measures what each part of docs/recipe.md adds to the `small` preset. Each variant adds to the one above it.
base: small
seeds: 3
reference: plain
variants:
  plain:
    rl.steps: 0
    model.trail: false
    ml: {optimizer: adam, learning_rate: 0.003, warmup: 0, decay: none, weight_decay: 0, dropout: 0, word_dropout: 0, label_smoothing: 0}
  schedule: {rl.steps: 0, model.trail: false, ml: {optimizer: adam, learning_rate: 0.008, dropout: 0, word_dropout: 0, label_smoothing: 0}}
  noise: {rl.steps: 0, model.trail: false, ml: {optimizer: adam, learning_rate: 0.008}}
  muon: {rl.steps: 0, model.trail: false}
  trail: {rl.steps: 0}
  rl: {}
