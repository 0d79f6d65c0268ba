# Le et al. 2020, "Postag s2s": the encoder also reads part-of-speech tags.
base: le2020/baseline
model: {tags: [pos]}
