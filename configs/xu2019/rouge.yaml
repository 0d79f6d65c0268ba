# Xu and Fung 2019, "+ ROUGE": likelihood, then pure policy gradient on ROUGE-L.
base: xu2019/coverage
rl: {epochs: 10, reward: rouge-l}
