# Xu and Fung 2019, "+ ROUGE": likelihood training, and then policy gradient alone, with ROUGE-L as the reward.
base: xu2019/coverage
rl: {epochs: 10, reward: rouge-l}
