# Le et al. 2020, "RL s2s": the mixed loss from the first step. Alpha gains 1 in 100,000 steps of 32, up to its cap.
base: le2020/baseline
ml: {epochs: 0}
rl: {epochs: 10, reward: rouge-l, baseline: greedy, alpha: 0.82, alpha_ramp_examples: 3200000}
