# Le et al. 2020, Figure 2: what becomes of the model as the cap on alpha rises to 1.
# Nothing stops early, so that the curves show a collapse. The table scores each run's best checkpoint.
# On a corpus smaller than Gigaword, set rl.alpha_ramp_examples to about its size, or no cap is reached.
base: le2020/rl
settings:
  rl: {epochs: 2, patience: null}
seeds: [0, 1, 2]
reference: rl.alpha=0.82
grid:
  rl.alpha: [0.4, 0.82, 0.95, 1]
