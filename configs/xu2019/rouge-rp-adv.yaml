# Xu and Fung 2019, "+ ROUGE-RP-ADV". At this beta the discriminator has almost no say: see docs/papers.md.
base: xu2019/rouge
discriminator: {epochs: 1}
rl: {reward: rouge-rp-adv, beta: 2000}
