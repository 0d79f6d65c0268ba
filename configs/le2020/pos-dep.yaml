# Le et al. 2020, "Pos+Deptag s2s".
base: le2020/baseline
model: {tags: [pos, dep]}
