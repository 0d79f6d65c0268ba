# Compares values of beta in Xu and Fung's adversarial reward. With their value of 2000, the discriminator has almost no
# effect on the reward. With 1, it has the same weight as ROUGE-RP.
base: xu2019/rouge-rp-adv
seeds: [0, 1, 2]
reference: no-discriminator
variants:
  no-discriminator: {base: xu2019/rouge-rp}
  beta-1: {rl.beta: 1}
  beta-3: {rl.beta: 3}
  beta-10: {rl.beta: 10}
  beta-2000: {rl.beta: 2000}
