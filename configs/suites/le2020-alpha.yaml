# Figure 2 of Le et al. 2020: what happens as the cap on alpha, the weight of the RL loss, is raised to 1. Early
# stopping is off, so that the curves can show a collapse. The table still scores each run's best checkpoint. On a
# corpus smaller than Gigaword, set rl.alpha_ramp_examples to about the number of training pairs. Otherwise alpha never
# reaches its cap.
base: le2020/rl
settings:
  rl: {epochs: 2, patience: null}
seeds: [0, 1, 2]
reference: rl.alpha=0.82
grid:
  rl.alpha: [0.4, 0.82, 0.95, 1]
