# Le et al. 2020, "Deptag s2s": the encoder also reads dependency labels.
base: le2020/baseline
model: {tags: [dep]}
