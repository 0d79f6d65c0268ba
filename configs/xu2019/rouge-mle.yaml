# Xu and Fung 2019, "+ ROUGE + MLE": the RL loss is 97% policy gradient and 3% likelihood.
base: xu2019/rouge
rl: {alpha: 0.97}
