# Le et al. 2020, "Pos+Deptag s2s": the encoder also reads part-of-speech tags and dependency labels.
base: le2020/baseline
model: {tags: [pos, dep]}
