# Le et al. 2020, "Deptag s2s".
base: le2020/baseline
model: {tags: [dep]}
