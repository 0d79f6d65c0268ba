# Xu and Fung 2019, Table 2. All five share one likelihood phase for each seed.
seeds: [0, 1, 2]
reference: coverage
variants:
  coverage: {base: xu2019/coverage}
  rouge: {base: xu2019/rouge}
  rouge-mle: {base: xu2019/rouge-mle}
  rouge-rp: {base: xu2019/rouge-rp}
  rouge-rp-adv: {base: xu2019/rouge-rp-adv}
