# Le et al. 2020, "Baseline s2s". Its sizes are the default values of the settings, so this file does not list them.
# `jaxsumm info le2020/baseline` prints them.
length_buckets: 8
ml: {validate_every_examples: 96000}
rl: {validate_every_examples: 96000}
