# Xu and Fung 2019, "+ ROUGE-RP": the reward is ROUGE-L multiplied by (1 - the repetition rate).
base: xu2019/rouge
rl: {reward: rouge-rp}
