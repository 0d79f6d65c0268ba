# Table 1 of Le et al. 2020, which compares syntactic tags, self-critical training, and the two combined.
seeds: [0, 1, 2]
reference: baseline
variants:
  baseline: {base: le2020/baseline}
  pos: {base: le2020/pos}
  dep: {base: le2020/dep}
  pos-dep: {base: le2020/pos-dep}
  rl: {base: le2020/rl}
  rl-pos: {base: le2020/rl-pos}
  rl-dep: {base: le2020/rl-dep}
  rl-pos-dep: {base: le2020/rl-pos-dep}
