# Compares three policy-gradient baselines: the greedy output's reward (SCST, as in Le et al.), a learned baseline (as
# in Xu and Fung), and leave-one-out (RLOO). All start from the same likelihood-trained model.
base: xu2019/rouge
seeds: [0, 1, 2]
reference: greedy
variants:
  no-rl: {base: xu2019/coverage}
  greedy: {rl.baseline: greedy}
  learned: {rl.baseline: learned}
  leave-one-out: {rl.baseline: leave-one-out}
