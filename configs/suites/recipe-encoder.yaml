# The recipe's lesser parts, each left out in turn. Long sources give them the most to do.
base: small
seeds: 3
reference: all
settings: {ml.epochs: 4, rl.steps: 0}
variants:
  all: {}
  no-shortcut: {model.word_shortcut: false}
  no-counts: {model.word_counts: false}
  no-keywords: {model.keywords: false}
