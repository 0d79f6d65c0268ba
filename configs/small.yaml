# The default recipe at half the width: minutes on a laptop for 15,000 sentences.
base: default
data: {vocab_size: 8000}
model: {embedding_size: 128, encoder_size: 128, decoder_size: 128}
ml: {learning_rate: 0.003, dropout: 0.3}
rl: {learning_rate: 0.0002}
