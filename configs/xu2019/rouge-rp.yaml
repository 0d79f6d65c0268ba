# Xu and Fung 2019, "+ ROUGE-RP": the reward is discounted by the repetition rate.
base: xu2019/rouge
rl: {reward: rouge-rp}
