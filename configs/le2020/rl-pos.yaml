# Le et al. 2020, "RL postag s2s".
base: le2020/rl
model: {tags: [pos]}
rl: {alpha: 0.4}
