# The three policy-gradient baselines, from one likelihood phase: SCST (Le), a learned one (Xu), and RLOO.
base: xu2019/rouge
seeds: [0, 1, 2]
reference: greedy
variants:
  no-rl: {base: xu2019/coverage}
  greedy: {rl.baseline: greedy}
  learned: {rl.baseline: learned}
  leave-one-out: {rl.baseline: leave-one-out}
