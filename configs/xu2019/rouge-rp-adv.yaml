# Xu and Fung 2019, "+ ROUGE-RP-ADV": the reward combines ROUGE-RP with a discriminator's score. With the paper's beta,
# the discriminator has almost no effect on the reward: see docs/papers.md.
base: xu2019/rouge
discriminator: {epochs: 1}
rl: {reward: rouge-rp-adv, beta: 2000}
