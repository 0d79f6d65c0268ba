# Tests the four optional encoder parts of docs/recipe.md that no preset uses, each alone and then all together.
base: small
seeds: 3
reference: none
settings: {ml.epochs: 4, rl.steps: 0}
variants:
  none: {}
  shortcut: {model.word_shortcut: true}
  counts: {model.word_counts: true}
  keywords: {model.keywords: true}
  denoising: {model.denoising: true}
  all: {model: {word_shortcut: true, word_counts: true, keywords: true, denoising: true}}
