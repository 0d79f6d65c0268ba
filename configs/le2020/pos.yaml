# Le et al. 2020, "Postag s2s".
base: le2020/baseline
model: {tags: [pos]}
