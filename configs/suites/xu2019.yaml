# Table 2 of Xu and Fung 2019. For each seed, likelihood training runs once and all five models share it.
seeds: [0, 1, 2]
reference: coverage
variants:
  coverage: {base: xu2019/coverage}
  rouge: {base: xu2019/rouge}
  rouge-mle: {base: xu2019/rouge-mle}
  rouge-rp: {base: xu2019/rouge-rp}
  rouge-rp-adv: {base: xu2019/rouge-rp-adv}
