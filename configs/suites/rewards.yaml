# Compares the ROUGE rewards, all starting from the same likelihood-trained model. Xu and Fung found that a ROUGE-1
# reward makes headlines grow to the maximum length.
base: xu2019/rouge
seeds: [0, 1, 2]
reference: rouge-l
settings: {validation.metric: rouge1}  # Choose checkpoints by ROUGE-1 for every reward, as Xu and Fung did.
variants:
  no-rl: {base: xu2019/coverage}
  rouge-1: {rl.reward: rouge-1}
  rouge-2: {rl.reward: rouge-2}
  rouge-l: {rl.reward: rouge-l}
  rouge-rp: {rl.reward: rouge-rp}
  rouge-rp-adv: {base: xu2019/rouge-rp-adv}
