# Xu and Fung 2019, "+ ROUGE + MLE".
base: xu2019/rouge
rl: {alpha: 0.97}
