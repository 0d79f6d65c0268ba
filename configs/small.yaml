# A lighter `default`: a single model with 128 hidden units, whatever the size of the corpus. It trains on 15,000
# sentences in minutes on a laptop.
base: default
data: {vocab_size: 8000}
model: {members: 1}
ml: {epochs: 8, epochs_for_pairs: 15000}
from_pairs:
  100000:
    ml: {learning_rate: 0.008, dropout: 0.05, word_dropout: 0.05}
  1000000:
    ml: {learning_rate: 0.004, dropout: 0, word_dropout: 0.02}
    rl: {learning_rate: 0.0015}
