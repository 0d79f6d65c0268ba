# Le et al. 2020, "Baseline s2s". The sizes are the defaults of every key: `jaxsumm info le2020/baseline` prints them.
length_buckets: 8
ml: {validate_every_examples: 96000}
rl: {validate_every_examples: 96000}
