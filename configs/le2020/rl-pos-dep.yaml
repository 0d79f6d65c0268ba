# Le et al. 2020, "RL pos+deptag s2s".
base: le2020/rl
model: {tags: [pos, dep]}
rl: {alpha: 0.4}
