# Le et al. 2020, "RL s2s": the loss mixes likelihood and RL from the first step. Alpha, the weight of the RL loss,
# rises by 1/100,000 with each batch of 32 examples, until it reaches `rl.alpha`.
base: le2020/baseline
ml: {epochs: 0}
rl: {epochs: 10, reward: rouge-l, baseline: greedy, alpha: 0.82, alpha_ramp_examples: 3200000}
