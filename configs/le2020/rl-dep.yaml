# Le et al. 2020, "RL deptag s2s".
base: le2020/rl
model: {tags: [dep]}
rl: {alpha: 0.4}
