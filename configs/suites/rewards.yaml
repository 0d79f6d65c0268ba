# Each built-in reward, from one likelihood phase. Xu and Fung saw ROUGE-1 run to the maximum length.
base: xu2019/rouge
seeds: [0, 1, 2]
reference: rouge-l
settings: {validation.metric: rouge1}  # As Xu and Fung did, whatever the reward.
variants:
  no-rl: {base: xu2019/coverage}
  rouge-1: {rl.reward: rouge-1}
  rouge-2: {rl.reward: rouge-2}
  rouge-l: {rl.reward: rouge-l}
  rouge-rp: {rl.reward: rouge-rp}
  rouge-rp-adv: {base: xu2019/rouge-rp-adv}
